#include "inference/evaluation.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "search/hypotheses.h"

namespace rtrain {
namespace {

constexpr size_t kSamples = 5;

// Adds up one metric's counts over a dataset.
class MetricTally {
 public:
  MetricTally(const Metric& metric, const Experiment& experiment, const Schema& schema, const std::string& dataset)
      : metric_(metric),
        search_(metric.search.as<std::string>()),
        texts_(metric, experiment, schema, dataset),
        counts_(metric.measure->count("", "").size()) {}

  void add(const Batch& batch, const Results& results) {
    const std::vector<NBestList> lists = read_hypotheses(results.values, search_);
    for (int64_t i = 0; i < batch.size(); ++i) {
      std::vector<std::string> texts(metric_.measure->oracle() ? std::max<size_t>(lists[i].size(), 1) : 1);
      for (size_t rank = 0; rank < std::min(texts.size(), lists[i].size()); ++rank) {
        texts[rank] = texts_.of(lists[i][rank]);
      }
      const std::string reference = texts_.reference(batch, i);
      std::ranges::transform(counts_, metric_.measure->count_list(texts, reference), counts_.begin(), std::plus{});
      if (samples_.size() < kSamples) {
        samples_.emplace_back(
            Value::Dict{{"seq_tag", batch.tags[i]}, {"reference", reference}, {"hypothesis", texts[0]}});
      }
    }
  }

  void finish(const Ranks& ranks, Evaluation& evaluation) const {
    evaluation.metrics[metric_.name] = metric_.measure->value(ranks.all_reduce(counts_));
    if (evaluation.samples.empty()) {
      evaluation.samples = samples_;
    }
  }

 private:
  const Metric& metric_;
  std::string search_;
  MetricTexts texts_;
  TextMetric::Counts counts_;
  Value::List samples_;
};

}  // namespace

MetricTexts::MetricTexts(const Metric& metric, const Experiment& experiment, const Schema& schema,
                         const std::string& dataset)
    : target_(metric.target.as<std::string>()),
      vocabulary_(experiment.schema().at(experiment.network().spec_of(metric.search).search->vocab_of).vocab) {
  if (!schema.contains(target_)) {
    throw metric.target.error("{} has no data key '{}'", dataset, target_);
  }
  field_ = schema.at(target_).vocab ? schema.at(target_) : experiment.schema().at(target_);
}

std::string MetricTexts::of(const Hypothesis& hypothesis) const { return vocabulary_->text_of(hypothesis.labels); }

std::string MetricTexts::reference(const Batch& batch, int64_t sequence) const {
  const Array values = batch.example(sequence).data.at(target_);
  if (values.dtype() == DType::string) {
    return fmt::to_string(fmt::join(values.values<std::string>(), " "));
  }
  return field_.vocab->text_of(values.cast(DType::int32).values<int32_t>());
}

std::optional<Evaluation> evaluate(Experiment& experiment, CrashReporter& reporter, const Ranks& ranks,
                                   const std::string& name, int64_t epoch, int64_t step,
                                   const std::function<bool()>& should_stop) {
  Dataset& dataset = experiment.catalog.get(name);
  Activity activity{"scoring " + name, true};
  std::vector<MetricTally> tallies;
  for (const Metric& metric : experiment.scoring.metrics) {
    tallies.emplace_back(metric, experiment, dataset.schema(), name);
    activity.values.push_back(metric.search.as<std::string>());
  }
  std::vector<double> sums(experiment.network().losses().size()), counts(sums.size());

  bool stopped = false;
  const InferenceJob job{
      activity, name, dataset, experiment.loading.evaluate, epoch, step, {ranks.rank(), ranks.size()}};
  for_each_result(experiment, reporter, job, [&](const Batch& batch, const Results& results) {
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i] += results.losses[i].sum.item<double>();
      counts[i] += double(results.losses[i].count);
    }
    for (MetricTally& tally : tallies) {
      tally.add(batch, results);
    }
    stopped = should_stop();
    return !stopped;
  });
  if (ranks.any(stopped)) {
    return std::nullopt;
  }
  sums = ranks.all_reduce(sums);
  counts = ranks.all_reduce(counts);
  Evaluation evaluation{experiment.scoring.mean_losses(experiment.network().losses(), sums, counts), {}, {}};
  for (const MetricTally& tally : tallies) {
    tally.finish(ranks, evaluation);
  }
  return evaluation;
}

}  // namespace rtrain
