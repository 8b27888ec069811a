#include "runlog/history.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/error.h"
#include "formats/literal.h"
#include "formats/output_file.h"

namespace rtrain {

History read_learning_rate_file(const Path& file) {
  if (!std::filesystem::exists(file)) {
    return {};
  }
  const Value content = read_literal_file(file, {.epoch_data = true});
  History history;
  try {
    for (const auto& [epoch, data] : content.as_dict()) {
      EpochRecord& record = history[epoch.as_int()];
      record.learning_rate = data.at("learningRate").as_number();
      for (const auto& [name, value] : data.at("error").as_dict()) {
        if (name.as_string().starts_with(":meta:")) {
          record.notes.emplace_back(name, value);
        } else {
          record.scores[name.as_string()] = value.as_number();
        }
      }
    }
  } catch (const InputError& error) {
    throw InputError("{}: not a history of learning rates: {}", file, error.what());
  }
  return history;
}

void write_learning_rate_file(const Path& file, const History& history) {
  std::string text = "{\n";
  for (const auto& [epoch, record] : history) {
    text += fmt::format("{}: EpochData(learningRate={}, error={{\n", epoch, float_literal(record.learning_rate));
    for (const auto& [name, value] : record.notes) {
      text += fmt::format("{}: {},\n", to_literal(name), to_literal(value));
    }
    for (const auto& [name, value] : record.scores) {
      text += fmt::format("{}: {},\n", string_literal(name), float_literal(value));
    }
    text += "}),\n";
  }
  write_file(file, text + "}\n");
}

std::optional<double> Ranking::badness(const Scores& scores, const std::string& name) const {
  const auto found = scores.find(name);
  if (found == scores.end()) {
    return std::nullopt;
  }
  return higher_is_better.contains(name) ? -found->second : found->second;
}

std::string Ranking::main_score(const Scores& scores) const {
  if (scores.empty() || scores.contains(measure)) {
    return measure;
  }
  // A name with a colon is only a detail, such as the norm of the gradients.
  const auto rank = [](const std::string& name) {
    return std::pair(name.find(':') != std::string::npos, !name.starts_with("dev_"));
  };
  return std::ranges::min_element(scores, {}, [&](const auto& score) { return rank(score.first); })->first;
}

std::vector<int64_t> Ranking::best_first(const History& history, const std::set<int64_t>& epochs,
                                         const std::string& name) const {
  // All epochs are compared by one score, even if the config has had others on the way.
  std::string score = name;
  for (auto entry = history.rbegin(); score.empty() && entry != history.rend(); ++entry) {
    score = entry->second.scores.empty() ? "" : main_score(entry->second.scores);
  }
  std::set<std::tuple<bool, double, int64_t>> ranked;
  for (const auto& [epoch, record] : history) {
    const std::optional<double> value = badness(record.scores, score);
    if (value && epochs.contains(epoch)) {
      ranked.emplace(std::isnan(*value), std::isnan(*value) ? 0 : *value, epoch);
    }
  }
  std::vector<int64_t> result;
  result.reserve(ranked.size());
  for (const auto& entry : ranked) {
    result.push_back(std::get<int64_t>(entry));
  }
  return result;
}

}  // namespace rtrain
