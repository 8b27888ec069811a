#include "inference/inference.h"

#include <ATen/core/grad_mode.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "base/log.h"
#include "formats/output_file.h"
#include "runtime/progress.h"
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
    evaluation.metrics[metric_.name] = metric_.measure->value(ranks.sum(counts_));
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
  return text_of(batch.example(sequence).data.at(target_), field_);
}

Epoch InCorpusOrder::open(int64_t epoch, Shard shard) {
  Epoch result = inner_.open(epoch, shard);
  std::ranges::sort(result.order);
  result.order.erase(std::unique(result.order.begin(), result.order.end()), result.order.end());
  if (std::ssize(result.order) < result.corpus->size()) {
    log::warning("partition_epoch or a filter leaves {} of the dataset's {} sequences", result.order.size(),
                 result.corpus->size());
  }
  return result;
}

void for_each_result(const Experiment& experiment, CrashReporter& reporter, const InferenceJob& job,
                     const std::function<bool(const Batch&, const Results&)>& visit) {
  const at::NoGradGuard no_grad;
  const Settings& settings = experiment.settings();
  const Model& model = experiment.model();
  const Plan plan = model.network().plan(job.activity.with_losses, job.activity.values);
  experiment.require_keys(plan, job.dataset.schema(), job.dataset_name);
  Loader loader(
      job.dataset, job.batching,
      {.epoch = job.epoch, .shard = job.shard, .rng = settings.rng("data"), .threads = settings.loader_threads});
  Progress progress(job.activity.name, job.shard.index == 0);
  NoticeLog notices;
  Rng keys = settings.rng("inference").derive(job.shard.index);
  Pass pass{.epoch = job.epoch, .step = job.step};

  bool going = true;
  while (const std::optional<Batch> batch = going ? reporter.next_batch(loader, job.activity, pass) : std::nullopt) {
    pass.key = keys.next();
    reporter.note_batch(job.activity, *batch, pass);
    // A full disk in `visit` is no crash of the network.
    std::exception_ptr visit_error;
    const auto run = [&](const Batch& part, Context& context) {
      const Results results = model.run(plan, part, context);
      model.device().synchronize();
      notices.add(part, context.notices);
      try {
        going = going && !visit_error && visit(part, results);
      } catch (const std::exception&) {
        visit_error = std::current_exception();
      }
    };
    if (const std::optional<Failure> failure =
            model.attempt_in_parts(*batch, pass, settings.split_inference_on_oom, run)) {
      reporter.fail(*failure, job.activity, *batch, pass);
    }
    if (visit_error) {
      std::rethrow_exception(visit_error);
    }
    progress.show(batch->progress, "");
  }
  notices.finish(job.dataset_name);
}

Scores reported_losses(const Experiment& experiment, std::span<const double> sums, std::span<const double> counts) {
  Scores losses;
  for (size_t i = 0; i < sums.size(); ++i) {
    const LossInfo& info = experiment.network().losses()[i];
    if (counts[i] > 0) {
      losses[info.name] = sums[i] / counts[i];
      if (experiment.settings().exp_losses && !info.as_error) {
        losses[info.name + ":exp"] = std::exp(sums[i] / counts[i]);
      }
    }
  }
  return losses;
}

std::optional<Evaluation> evaluate(Experiment& experiment, CrashReporter& reporter, const Ranks& ranks,
                                   const std::string& name, int64_t epoch, int64_t step,
                                   const std::function<bool()>& should_stop) {
  Dataset& dataset = experiment.catalog().get(name);
  Activity activity{"scoring " + name, true};
  std::vector<MetricTally> tallies;
  for (const Metric& metric : experiment.settings().metrics) {
    tallies.emplace_back(metric, experiment, dataset.schema(), name);
    activity.values.push_back(metric.search.as<std::string>());
  }
  std::vector<double> sums(experiment.network().losses().size()), counts(sums.size());

  bool stopped = false;
  const InferenceJob job{
      activity, name, dataset, experiment.settings().evaluation_batching, epoch, step, {ranks.rank(), ranks.size()}};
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
  sums = ranks.sum(sums);
  counts = ranks.sum(counts);
  Evaluation evaluation{reported_losses(experiment, sums, counts), {}, {}};
  for (const MetricTally& tally : tallies) {
    tally.finish(ranks, evaluation);
  }
  return evaluation;
}

std::string text_of(const Array& values, const Field& field) {
  if (values.dtype() == DType::string) {
    return fmt::to_string(fmt::join(values.values<std::string>(), " "));
  }
  return field.vocab->text_of(values.cast(DType::int32).values<int32_t>());
}

void print_evaluation(const ConfigSource& source, const CheckpointChoice& checkpoint, const std::string& dataset,
                      bool as_json) {
  Experiment experiment(source, dataset);
  if (experiment.network().losses().empty() && experiment.settings().metrics.empty()) {
    throw experiment.config().root().error("losses", "there is nothing to evaluate; add `losses` or `metrics`");
  }
  const int64_t epoch = experiment.load_for_inference(checkpoint, experiment.evaluation_plan());
  CrashReporter reporter(experiment, 0);
  const Ranks alone({}, experiment.model().device().get());
  const Evaluation result =
      *evaluate(experiment, reporter, alone, dataset, std::max<int64_t>(epoch, 1), 0, [] { return false; });

  OutputFile output("");
  if (as_json) {
    output.write(
        to_json(Value::Dict{{"losses", Value::dict_of(result.losses)}, {"metrics", Value::dict_of(result.metrics)}}) +
        "\n");
  } else {
    for (const auto& [name, value] : result.losses) {
      output.write(fmt::format("{}_loss_{} {:.6g}\n", dataset, name, value));
    }
    for (const auto& [name, value] : result.metrics) {
      output.write(fmt::format("{}_{} {:.6g}\n", dataset, name, value));
    }
  }
  output.commit();
}

}  // namespace rtrain
