#include "inference/search_weights.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/log.h"

namespace rtrain {
namespace {

// No weight grows beyond this multiple of the config's largest.
constexpr double kMaxRatio = 10;

}  // namespace

SearchWeights::SearchWeights(const Options& root, const Setting& search, std::vector<std::string> parts,
                             const std::vector<std::string>& fixed)
    : parts_(std::move(parts)) {
  const auto name = search.as<std::string>();
  const Options network = root.child("network");
  if (parts_.size() < 2 || !network.has(name)) {
    throw search.error("tuning needs a search, directly under `network`, whose score has at least two parts");
  }
  const Options node = network.child(name);
  is_rerank_ = node.get<std::string>("class") == "rerank";
  for (const std::string& part : parts_) {
    add_part("network." + name, node, part);
  }
  set_ranges(fixed);
}

std::vector<std::string> SearchWeights::assignments(const std::vector<double>& weights) const {
  std::vector<std::string> result;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (ranges_[i].low != ranges_[i].high) {
      result.push_back(fmt::format("{}={}", keys_[i], weights[i]));
    }
  }
  return result;
}

void SearchWeights::log(const std::string& title, double value, const std::vector<double>& weights) const {
  std::vector<std::string> terms(parts_.size());
  std::ranges::transform(parts_, weights, terms.begin(),
                         [](const std::string& part, double weight) { return fmt::format("{} {}", part, weight); });
  log::info("{} {:.6g} with {}", title, value, fmt::join(terms, ", "));
}

void SearchWeights::add_part(const std::string& path, const Options& node, const std::string& part) {
  const auto add = [&](std::string key, double weight, bool may_be_negative) {
    keys_.push_back(std::move(key));
    start_.push_back(weight);
    ranges_.push_back({may_be_negative ? -1.0 : 0.0, 1});
  };
  if (const std::optional<Setting> scorer = node.child_or_empty("scorers").find(part)) {
    const Options options = scorer->options();
    add(fmt::format("{}.scorers.{}.weight", path, part), options.get("weight", 1.0),
        options.get<std::string>("class") != "ctc");
  } else if (node.has("words") && part != node.get<std::string>("from")) {
    const Options words = node.child("words");
    if (part == "words") {
      add(path + ".words.word_score", words.get("word_score", 0.0), true);
    } else if (part == "lm" && words.find("lm")) {
      add(path + ".words.lm_weight", words.get("lm_weight", 1.0), false);
    } else {
      // It has no weight of its own.
      add("", 1, false);
    }
  } else if (is_rerank_) {
    add(fmt::format("{}.weights.{}", path, part), node.child("weights").get<double>(part), true);
  } else {
    add(path + ".weight", node.get("weight", 1.0), false);
  }
}

void SearchWeights::set_ranges(const std::vector<std::string>& fixed) {
  for (const std::string& part : fixed) {
    if (std::ranges::count(parts_, part) == 0) {
      throw InputError("--fix {}: the parts of the score are {}", part, fmt::join(parts_, ", "));
    }
  }
  // Only ratios matter, so one weight sets the scale.
  const auto anchor = std::ranges::find_if(start_, [](double weight) { return weight != 0; });
  const double largest = anchor == start_.end() ? 1 : std::max(std::ranges::max(start_), -std::ranges::min(start_));
  for (int64_t i = 0; i < std::ssize(start_); ++i) {
    const bool stays = start_.begin() + i == anchor || keys_[i].empty() || std::ranges::count(fixed, parts_[i]) > 0;
    ranges_[i] = stays ? WeightRange{start_[i], start_[i]}
                       : WeightRange{ranges_[i].low * kMaxRatio * largest, kMaxRatio * largest};
  }
  if (assignments(start_).empty()) {
    throw InputError("--fix leaves no weight to tune; the first that is not 0 always stays");
  }
}

}  // namespace rtrain
