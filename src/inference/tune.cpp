#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include "base/log.h"
#include "cli/search_commands.h"
#include "formats/output_file.h"
#include "inference/inference.h"
#include "metrics/weight_tuning.h"
#include "search/hypotheses.h"

namespace rtrain {
namespace {

using Weights = std::vector<double>;

// Stands for an infinite part, such as CTC's for a hypothesis that is too long.
constexpr double kHuge = 1e9;
// No weight grows beyond this multiple of the config's largest.
constexpr double kMaxRatio = 10;

const Metric& choose_metric(const Experiment& experiment, const std::string& name) {
  std::vector<std::string> names;
  std::vector<const Metric*> matches;
  for (const Metric& metric : experiment.settings().metrics) {
    if (metric.measure->oracle()) {
      continue;
    }
    names.push_back(metric.name);
    if (name.empty() || name == metric.name) {
      matches.push_back(&metric);
    }
  }
  if (names.empty()) {
    throw experiment.config().root().error("metrics", "tuning needs a metric that is no oracle");
  }
  if (matches.size() != 1) {
    throw InputError("--metric must name one of {}", fmt::join(names, ", "));
  }
  return *matches.front();
}

// The weights of one search: where the config has them, and how far they may go.
class SearchWeights {
 public:
  SearchWeights(const Experiment& experiment, const Setting& search, const std::vector<std::string>& fixed)
      : parts_(experiment.network().spec_of(search).search->parts) {
    const auto name = search.as<std::string>();
    const Options network = experiment.config().root().child("network");
    if (parts_.size() < 2 || !network.has(name)) {
      throw search.error("tuning needs a search, directly under `network`, whose score has at least two parts");
    }
    const Options node = network.child(name);
    is_rerank_ = node.get<std::string>("class") == "rerank";
    for (const std::string& part : parts_) {
      add_part("network." + name, node, part);
    }
    limit(fixed);
  }

  // Then the hypotheses do not depend on the weights.
  bool is_rerank() const { return is_rerank_; }
  const Weights& start() const { return start_; }
  const std::vector<WeightRange>& ranges() const { return ranges_; }

  std::vector<std::string> assignments(const Weights& weights) const {
    std::vector<std::string> result;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (ranges_[i].low != ranges_[i].high) {
        result.push_back(fmt::format("{}={}", keys_[i], weights[i]));
      }
    }
    return result;
  }

  void log(const std::string& title, double value, const Weights& weights) const {
    std::vector<std::string> terms(parts_.size());
    std::ranges::transform(parts_, weights, terms.begin(),
                           [](const std::string& part, double weight) { return fmt::format("{} {}", part, weight); });
    log::info("{} {:.6g} with {}", title, value, fmt::join(terms, ", "));
  }

 private:
  void add_part(const std::string& path, const Options& node, const std::string& part) {
    const auto add = [&](std::string key, double weight, bool may_be_negative) {
      keys_.push_back(std::move(key));
      start_.push_back(weight);
      ranges_.push_back({may_be_negative ? -1.0 : 0.0, 1});
    };
    if (const std::optional<Setting> scorer = node.child_or_empty("scorers").find(part)) {
      const Options options = scorer->options();
      add(fmt::format("{}.scorers.{}.weight", path, part), options.get("weight", 1.0),
          options.get<std::string>("class") != "ctc");
    } else if (is_rerank_) {
      add(fmt::format("{}.weights.{}", path, part), node.child("weights").get<double>(part), true);
    } else {
      add(path + ".weight", node.get("weight", 1.0), false);
    }
  }

  void limit(const std::vector<std::string>& fixed) {
    for (const std::string& part : fixed) {
      if (std::ranges::count(parts_, part) == 0) {
        throw InputError("--fix {}: the parts of the score are {}", part, fmt::join(parts_, ", "));
      }
    }
    // Only ratios matter, so one weight sets the scale.
    const auto anchor = std::ranges::find_if(start_, [](double weight) { return weight != 0; });
    const double largest = anchor == start_.end() ? 1 : std::max(std::ranges::max(start_), -std::ranges::min(start_));
    for (int64_t i = 0; i < std::ssize(start_); ++i) {
      const bool stays = start_.begin() + i == anchor || std::ranges::count(fixed, parts_[i]) > 0;
      ranges_[i] = stays ? WeightRange{start_[i], start_[i]}
                         : WeightRange{ranges_[i].low * kMaxRatio * largest, kMaxRatio * largest};
    }
    if (assignments(start_).empty()) {
      throw InputError("--fix leaves no weight to tune; the first that is not 0 always stays");
    }
  }

  std::vector<std::string> parts_;
  bool is_rerank_ = false;
  std::vector<std::string> keys_;
  Weights start_;
  std::vector<WeightRange> ranges_;
};

// The parts in the scale of the score, which a beam search divides by a power of the length.
std::vector<double> normalized_parts(const Hypothesis& hypothesis, const Weights& weights) {
  const double sum = weighted_sum(hypothesis.parts, weights);
  const double factor = std::isfinite(sum) && std::abs(sum) > 1e-2 ? hypothesis.score / sum : 1;
  std::vector<double> parts = hypothesis.parts;
  for (double& part : parts) {
    part = std::isnan(part) ? -kHuge : std::clamp(part * factor, -kHuge, kHuge);
  }
  return parts;
}

// Every hypothesis that some run has found, for each sequence of the dataset.
class Pool {
 public:
  const std::vector<RatedList>& lists() const { return lists_; }

  // Runs the experiment's search, which has these weights, and gives its metric.
  double add_run(Experiment& experiment, const TuneRequest& request, const Weights& weights, bool is_rerank) {
    const Metric& metric = choose_metric(experiment, request.metric);
    const auto search = metric.search.as<std::string>();
    const int64_t epoch = experiment.load_for_inference(request.checkpoint, experiment.network().plan(false, {search}));
    Dataset& dataset = experiment.catalog().get(request.dataset);
    const MetricTexts texts(metric, experiment, dataset.schema(), request.dataset);

    CrashReporter reporter(experiment, 0);
    const InferenceJob job{{"searching " + request.dataset, false, {search}},
                           request.dataset,
                           dataset,
                           experiment.settings().evaluation_batching,
                           std::max<int64_t>(epoch, 1)};
    TextMetric::Counts total(metric.measure->count("", "").size());
    size_t sequence = 0;
    for_each_result(experiment, reporter, job, [&](const Batch& batch, const Results& results) {
      const std::vector<NBestList> found = read_hypotheses(results.values, search);
      lists_.resize(std::max(lists_.size(), sequence + found.size()));
      known_.resize(lists_.size());
      for (int64_t i = 0; i < batch.size(); ++i, ++sequence) {
        const std::string reference = texts.reference(batch, i);
        const auto count = [&](const Hypothesis& own) { return metric.measure->count(texts.of(own), reference); };
        std::ranges::transform(total, count(found[i].front()), total.begin(), std::plus{});
        for (const Hypothesis& own : found[i]) {
          if (is_rerank || known_[sequence].insert(own.labels).second) {
            lists_[sequence].push_back({normalized_parts(own, weights), count(own)});
          }
        }
      }
      return true;
    });
    if (lists_.empty()) {
      throw InputError("{} has no sequences to tune on", request.dataset);
    }
    return metric.measure->value(total);
  }

 private:
  std::vector<RatedList> lists_;
  std::vector<std::set<std::vector<int32_t>>> known_;
};

std::string quoted_for_shell(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("._-=+/").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) {
    return word;
  }
  std::string quoted = "'";
  for (const char c : word) {
    quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  }
  return quoted + "'";
}

void print_assignments(const std::vector<std::string>& assignments) {
  std::vector<std::string> words(assignments.size());
  std::ranges::transform(assignments, words.begin(), quoted_for_shell);
  write_file("", fmt::format("--set {}\n", fmt::join(words, " --set ")));
}

}  // namespace

void tune(const ConfigSource& source, const TuneRequest& request) {
  auto experiment = std::make_unique<Experiment>(source, request.dataset);
  const Metric metric = choose_metric(*experiment, request.metric);
  const SearchWeights search(*experiment, metric.search, request.fixed);
  const std::string title = request.dataset + "_" + metric.name;

  Pool pool;
  Weights best = search.start();
  double best_value = pool.add_run(*experiment, request, best, search.is_rerank());
  search.log(title, best_value, best);

  std::vector<Weights> tried = {best};
  while (search.is_rerank() ? tried.size() == 1 : std::ssize(tried) < request.rounds) {
    const Weights weights = tune_weights(pool.lists(), *metric.measure, best, search.ranges());
    if (std::ranges::count(tried, weights) > 0) {
      break;
    }
    tried.push_back(weights);
    double value = 0;
    if (search.is_rerank()) {
      value = metric_at(pool.lists(), *metric.measure, weights);
    } else {
      ConfigSource changed = source;
      std::ranges::copy(search.assignments(weights), std::back_inserter(changed.assignments));
      // Two models may not fit at once.
      experiment.reset();
      experiment = std::make_unique<Experiment>(changed, request.dataset);
      value = pool.add_run(*experiment, request, weights, false);
    }
    search.log(title, value, weights);
    if (is_better(*metric.measure, value, best_value)) {
      best = weights;
      best_value = value;
    }
  }
  search.log("best: " + title, best_value, best);
  print_assignments(search.assignments(best));
}

}  // namespace rtrain
