#include "inference/evaluation.h"

#include <algorithm>

#include "base/notice.h"
#include "inference/texts.h"

namespace rtrain {
namespace {

// Picks a few items from all over a stream whose length is not known. A dataset is often sorted by length.
class SpreadSamples {
 public:
  void add(const std::function<Value()>& make) {
    if (seen_++ % stride_ != 0) {
      return;
    }
    kept_.push_back(make());
    if (kept_.size() == kMostKept) {
      for (size_t i = 1; i < kMostKept / 2; ++i) {
        kept_[i] = std::move(kept_[2 * i]);
      }
      kept_.resize(kMostKept / 2);
      stride_ *= 2;
    }
  }

  // The middle one of each equal share.
  Value::List pick() const {
    Value::List picked(std::min(kSamples, kept_.size()));
    for (size_t i = 0; i < picked.size(); ++i) {
      picked[i] = kept_[(2 * i + 1) * kept_.size() / (2 * picked.size())];
    }
    return picked;
  }

 private:
  static constexpr size_t kSamples = 5;
  static constexpr size_t kMostKept = 128;

  Value::List kept_;
  int64_t seen_ = 0;
  int64_t stride_ = 1;
};

// Adds up one metric's counts over a dataset.
struct MetricTally {
  MetricTally(const Metric& own, const Experiment& experiment, const Schema& schema, const std::string& dataset)
      : metric(own),
        hypotheses(*experiment.network().spec_of(own.search).search, experiment.schema()),
        references(own.target, experiment, schema, dataset),
        counts(own.measure->count("", "").size()) {}

  void add(const BatchResults& done) {
    const std::vector<NBestList> lists = read_hypotheses(done.results.values, metric.search.as<std::string>());
    for (int64_t i = 0; i < done.batch.size(); ++i) {
      const std::span list(lists[i]);
      const std::vector<std::string> texts = hypotheses.of(metric.measure->oracle() ? list : list.first(1), done, i);
      const std::string reference = references.of(done, i);
      std::ranges::transform(counts, metric.measure->count_list(texts, reference), counts.begin(), std::plus{});
      words += double(metric.measure->count_words(reference));
      if (errors != nullptr) {
        errors->add(done.batch.tags[i], metric.measure->simplified(reference), metric.measure->simplified(texts[0]));
      }
      samples.add([&] {
        return Value::Dict{{"seq_tag", done.batch.tags[i]}, {"reference", reference}, {"hypothesis", texts[0]}};
      });
    }
  }

  const Metric& metric;
  HypothesisTexts hypotheses;
  ReferenceTexts references;
  TextMetric::Counts counts;
  double words = 0;
  SpreadSamples samples;
  ErrorAnalysis* errors = nullptr;
};

// Scores one dataset.
class Evaluator {
 public:
  Evaluator(Experiment& experiment, const Ranks& ranks, const std::string& name, ErrorAnalysis* errors)
      : experiment_(experiment),
        ranks_(ranks),
        name_(name),
        dataset_(experiment.catalog.get(name)),
        sums_(experiment.network().losses().size()),
        counts_(sums_.size()),
        too_short_(sums_.size()) {
    for (const Metric& metric : experiment.scoring.metrics) {
      tallies_.emplace_back(metric, experiment, dataset_.schema(), name).errors = std::exchange(errors, nullptr);
    }
  }

  // One pass over the dataset, or with chunking one for the losses and one for the metrics.
  std::vector<InferenceJob> jobs(int64_t epoch, int64_t step) const {
    std::vector<std::string> searches(tallies_.size());
    std::ranges::transform(tallies_, searches.begin(),
                           [](const MetricTally& tally) { return tally.metric.search.as<std::string>(); });
    const auto job = [&](bool with_losses, const std::vector<std::string>& values) {
      return InferenceJob{{"scoring " + name_, with_losses, values},
                          name_,
                          dataset_,
                          values.empty() ? batching_for_frames(experiment_) : batching_for_metrics(experiment_),
                          epoch,
                          step,
                          {ranks_.rank(), ranks_.size()}};
    };
    if (sums_.empty() || searches.empty() || experiment_.loading.evaluate.chunk_size.empty()) {
      return {job(true, searches)};
    }
    return {job(true, {}), job(false, searches)};
  }

  void add(const BatchResults& done, const Activity& activity) {
    for (size_t i = 0; i < done.results.losses.size(); ++i) {
      const LossValue& loss = done.results.losses[i];
      sums_[i] += loss.sum.item<double>();
      counts_[i] += double(loss.count);
      too_short_[i] += loss.too_short.defined() ? loss.too_short.item<double>() : 0;
    }
    if (!activity.values.empty()) {
      for (MetricTally& tally : tallies_) {
        tally.add(done);
      }
    }
  }

  Evaluation finish(const Coverage& coverage) const {
    Evaluation evaluation;
    const int64_t sequences = coverage.sequences - coverage.dropped;
    evaluation.counts.emplace_back("sequences", sequences);
    if (sequences == 0) {
      lacks_score(fmt::format("{} has no sequences to score", name_), true);
      return evaluation;
    }
    add_metrics(evaluation);
    add_losses(evaluation);
    Value::Dict cuts;
    for (const auto& [search, own] : coverage.cuts) {
      cuts.emplace_back(search, own.best);
    }
    evaluation.counts.emplace_back("cut_hypotheses", std::move(cuts));
    return evaluation;
  }

 private:
  // Training goes on, since its weights are still right.
  void lacks_score(const std::string& reason, bool is_error) const {
    if (is_error && experiment_.network().use() != Network::Use::training) {
      throw InputError("{}", reason);
    }
    if (ranks_.is_first()) {
      warn_once("nothing_scored", "{}", reason);
    }
  }

  void add_metrics(Evaluation& evaluation) const {
    Value::Dict words_by_metric;
    for (const MetricTally& tally : tallies_) {
      const auto words = int64_t(ranks_.all_reduce({tally.words})[0]);
      words_by_metric.emplace_back(tally.metric.name, words);
      if (words == 0) {
        lacks_score(fmt::format("{}: the references of {} have no words, so there is nothing to score",
                                tally.metric.target.where(), name_),
                    true);
        continue;
      }
      evaluation.metrics[tally.metric.name] = tally.metric.measure->value(ranks_.all_reduce(tally.counts));
      if (evaluation.samples.empty()) {
        evaluation.samples = tally.samples.pick();
      }
    }
    evaluation.counts.emplace_back("words", std::move(words_by_metric));
  }

  void add_losses(Evaluation& evaluation) const {
    const std::vector<LossInfo>& losses = experiment_.network().losses();
    const std::vector<double> counts = ranks_.all_reduce(counts_);
    evaluation.losses =
        experiment_.scoring.mean_losses(losses, ranks_.all_reduce(sums_), counts, ranks_.all_reduce(too_short_));
    Value::Dict counts_by_loss;
    for (size_t i = 0; i < losses.size(); ++i) {
      counts_by_loss.emplace_back(losses[i].name, int64_t(counts[i]));
      if (counts[i] == 0) {
        lacks_score(fmt::format("{}: {} has no frames or labels for this loss, so there is nothing to score",
                                experiment_.config.root().child("losses").where(losses[i].name), name_),
                    evaluation.losses.empty() && evaluation.metrics.empty());
      }
    }
    evaluation.counts.emplace_back("loss_counts", std::move(counts_by_loss));
  }

  const Experiment& experiment_;
  const Ranks& ranks_;
  const std::string& name_;
  Dataset& dataset_;
  // For each loss.
  std::vector<double> sums_, counts_, too_short_;
  std::vector<MetricTally> tallies_;
};

}  // namespace

std::optional<Evaluation> evaluate(Experiment& experiment, CrashReporter& reporter, const Ranks& ranks,
                                   const std::string& name, int64_t epoch, int64_t step,
                                   const std::function<bool()>& should_stop, ErrorAnalysis* errors) {
  Evaluator evaluator(experiment, ranks, name, errors);
  Coverage coverage;
  for (const InferenceJob& job : evaluator.jobs(epoch, step)) {
    bool stopped = false;
    coverage = for_each_result(experiment, reporter, job, [&](const BatchResults& done) {
      evaluator.add(done, job.activity);
      stopped = should_stop();
      return !stopped;
    });
    if (ranks.any(stopped)) {
      return std::nullopt;
    }
    coverage.sum_over(ranks);
    coverage.report(experiment, job);
  }
  return evaluator.finish(coverage);
}

}  // namespace rtrain
