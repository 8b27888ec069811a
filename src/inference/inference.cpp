#include "inference/inference.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>

#include "base/notice.h"
#include "data/loader.h"
#include "runtime/progress.h"

namespace rtrain {
namespace {

BatchingRules batching_for_scores(const Setup& setup) {
  BatchingRules rules = setup.loading.evaluate;
  if (!setup.scoring.filters_lengths) {
    rules.min_seq_length = rules.max_seq_length = {};
  }
  return rules;
}

bool chunks_skip_frames(const BatchingRules& rules) {
  const auto skips = [&](const std::string& key) {
    return rules.min_chunk_size.of(key) > 1 || rules.chunk_step.of(key) > rules.chunk_size.of(key);
  };
  return (rules.chunk_size.all && skips("")) ||
         std::ranges::any_of(rules.chunk_size.named, [&](const auto& entry) { return skips(entry.first); });
}

bool training_would_filter(const Batch& batch, const BatchingRules& rules) {
  return std::ranges::any_of(batch.columns, [&](const auto& entry) {
    return std::ranges::any_of(entry.second.lengths, [&](int64_t length) {
      return length < rules.min_seq_length.of(entry.first).value_or(length) ||
             length > rules.max_seq_length.of(entry.first).value_or(length);
    });
  });
}

void refuse_invalid_labels(const Batch& batch, const Plan& plan, const Specs& specs) {
  for (const std::string& key : plan.data_keys()) {
    if (const std::optional<std::string> problem = find_invalid_label(batch, key, specs.at(key))) {
      throw InputError("{}", *problem);
    }
  }
}

}  // namespace

BatchingRules batching_for_frames(const Setup& setup) {
  BatchingRules rules = batching_for_scores(setup);
  if (chunks_skip_frames(rules)) {
    warn_once("sequences_left_out",
              "{}: with a min_chunk_size, or a step above the size, some frames are in no chunk and are not scored",
              rules.chunk_size.where);
  }
  return rules;
}

BatchingRules batching_for_metrics(const Setup& setup) {
  BatchingRules rules = batching_for_scores(setup);
  rules.chunk_size = rules.chunk_step = rules.min_chunk_size = {};
  return rules;
}

Coverage for_each_result(const Experiment& experiment, CrashReporter& reporter, const InferenceJob& job,
                         const std::function<bool(const BatchResults&)>& visit) {
  const at::NoGradGuard no_grad;
  const Model& model = experiment.model();
  const Network& network = model.network();
  const bool in_training = network.use() == Network::Use::training;
  Coverage coverage;
  std::vector<std::string> values = job.activity.values;
  for (const auto& [name, search] : network.searches(network.plan(job.activity.with_losses, values))) {
    if (!search.limit_where.empty()) {
      coverage.cuts.emplace(name, Coverage::Cuts{search});
      values.push_back(name + ".cut");
    }
  }
  const Plan plan = network.plan(job.activity.with_losses, values);
  experiment.require_keys(plan, job.dataset.schema(), job.dataset_name);
  Loader loader(
      job.dataset, job.batching,
      {.epoch = job.epoch, .shard = job.shard, .rng = experiment.rng("data"), .threads = experiment.loading.threads});
  Progress progress(job.activity.name, job.shard.index == 0);
  const Stopwatch since_start;
  double audio_seconds = 0;
  NoticeLog notices;
  Rng keys = experiment.rng("inference").derive(job.shard.index);
  Pass pass{.epoch = job.epoch, .step = job.step};

  for (bool going = true; going;) {
    std::optional<Batch> batch;
    if (!in_training) {
      batch = loader.next();
    } else if (const std::optional<Failure> failure = attempt([&] { batch = loader.next(); })) {
      reporter.fail(*failure, job.activity, {}, pass);
    }
    if (!batch) {
      break;
    }
    pass.key = keys.next();
    reporter.note_batch(job.activity, *batch, pass);
    // An error in `visit`, such as a full disk, is no crash of the network and gets no report.
    std::exception_ptr visit_error;
    const auto run = [&](const Batch& part, Context& context) {
      const Results results = model.run(plan, part, context);
      model.device().synchronize();
      notices.add(part, context);
      try {
        coverage.count_cuts(part, results);
        going = going && !visit_error && visit({loader.corpus(), part, results});
      } catch (const std::exception&) {
        visit_error = std::current_exception();
      }
    };
    if (std::optional<Failure> failure = model.attempt_in_parts(*batch, pass, job.batching.split_on_oom, run)) {
      if (!in_training) {
        refuse_invalid_labels(*batch, plan, model.specs());
      }
      if (job.batching.purpose == BatchingRules::Purpose::evaluate &&
          training_would_filter(*batch, experiment.loading.train)) {
        failure->message += " (the length filters apply to scores only with filter_scored_seqs: true)";
      }
      reporter.fail(*failure, job.activity, *batch, pass);
    }
    if (visit_error) {
      std::rethrow_exception(visit_error);
    }
    audio_seconds += batch->audio_seconds;
    progress.show(batch->progress, audio_seconds > 0 ? describe_speed(0, audio_seconds, since_start.seconds()) : "");
  }
  notices.finish(job.dataset_name);
  coverage.sequences = loader.num_sequences();
  coverage.dropped = loader.num_dropped();
  return coverage;
}

}  // namespace rtrain
