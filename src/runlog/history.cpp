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
  const auto dev = scores.lower_bound("dev_");
  return dev != scores.end() && dev->first.starts_with("dev_") ? dev->first : scores.begin()->first;
}

std::vector<int64_t> Ranking::best_first(const History& history, const std::set<int64_t>& epochs,
                                         const std::string& name) const {
  std::set<std::tuple<bool, double, int64_t>> ranked;
  for (const auto& [epoch, record] : history) {
    const std::optional<double> value = name.empty() ? badness(record.scores) : badness(record.scores, name);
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
