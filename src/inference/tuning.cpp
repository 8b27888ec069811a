#include "inference/tuning.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/log.h"
#include "inference/search_weights.h"
#include "inference/texts.h"
#include "runtime/parameters.h"
#include "search/hypotheses.h"

namespace rtrain {
namespace {

using Weights = std::vector<double>;

// Stands for an infinite part, such as CTC's for a hypothesis that is too long.
constexpr double kHuge = 1e9;

const Metric& choose_metric(const Experiment& experiment, const std::string& name) {
  std::vector<std::string> names;
  std::vector<const Metric*> matches;
  for (const Metric& metric : experiment.scoring.metrics) {
    if (metric.measure->oracle()) {
      continue;
    }
    names.push_back(metric.name);
    if (name.empty() || name == metric.name) {
      matches.push_back(&metric);
    }
  }
  if (names.empty()) {
    throw experiment.config.root().error("metrics", "tuning needs a metric that is no oracle");
  }
  if (matches.size() != 1) {
    throw InputError("--metric must name one of {}", fmt::join(names, ", "));
  }
  return *matches.front();
}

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
class HypothesisPool {
 public:
  const std::vector<RatedList>& lists() const { return lists_; }

  // Runs the experiment's search, which has these weights, and gives its metric.
  double add_run(Experiment& experiment, const TuneRequest& request, const Weights& weights, bool is_rerank) {
    const Metric& metric = choose_metric(experiment, request.metric);
    const auto search = metric.search.as<std::string>();
    const int64_t epoch =
        load_for_inference(experiment, request.checkpoint, experiment.network().plan(false, {search}));
    Dataset& dataset = experiment.catalog.get(request.dataset);
    const HypothesisTexts hypotheses(*experiment.network().spec_of(metric.search).search, experiment.schema());
    const ReferenceTexts references(metric.target, experiment, dataset.schema(), request.dataset);

    CrashReporter reporter(experiment, 0);
    const InferenceJob job{{"searching " + request.dataset, false, {search}},
                           request.dataset,
                           dataset,
                           batching_for_metrics(experiment),
                           std::max<int64_t>(epoch, 1)};
    TextMetric::Counts total(metric.measure->count("", "").size());
    const bool is_first_run = lists_.empty();
    size_t sequence = 0;
    int64_t words = 0;
    const Coverage coverage = for_each_result(experiment, reporter, job, [&](const BatchResults& done) {
      const std::vector<NBestList> found = read_hypotheses(done.results.values, search);
      lists_.resize(std::max(lists_.size(), sequence + found.size()));
      known_.resize(lists_.size());
      for (int64_t i = 0; i < done.batch.size(); ++i, ++sequence) {
        const std::string reference = references.of(done, i);
        const std::vector<std::string> texts = hypotheses.of(found[i], done, i);
        words += metric.measure->count_words(reference);
        std::ranges::transform(total, metric.measure->count(texts[0], reference), total.begin(), std::plus{});
        for (size_t rank = 0; rank < texts.size(); ++rank) {
          const Hypothesis& own = found[i][rank];
          if (is_rerank || known_[sequence].insert(own.labels).second) {
            lists_[sequence].push_back({normalized_parts(own, weights), metric.measure->count(texts[rank], reference)});
          }
        }
      }
      return true;
    });
    coverage.report(experiment, job);
    if (words == 0) {
      throw InputError("{} has no {} to tune on", request.dataset, sequence == 0 ? "sequences" : "reference words");
    }
    if (is_first_run) {
      log::info("tuning on {} sequences with {} reference words", sequence, words);
    }
    return metric.measure->value(total);
  }

 private:
  std::vector<RatedList> lists_;
  std::vector<std::set<std::vector<int32_t>>> known_;
};

}  // namespace

std::vector<std::string> tune_search(std::unique_ptr<Experiment> experiment, const TuneRequest& request) {
  const ConfigSource source = experiment->source;
  const Metric metric = choose_metric(*experiment, request.metric);
  const SearchWeights search(experiment->config.root(), metric.search,
                             experiment->network().spec_of(metric.search).search->parts, request.fixed);
  const std::string title = request.dataset + "_" + metric.name;

  HypothesisPool pool;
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
  return search.assignments(best);
}

}  // namespace rtrain
