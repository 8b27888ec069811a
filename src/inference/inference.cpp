#include "inference/inference.h"

#include <ATen/core/grad_mode.h>

#include "data/loader.h"
#include "runtime/progress.h"

namespace rtrain {

void for_each_result(const Experiment& experiment, CrashReporter& reporter, const InferenceJob& job,
                     const std::function<bool(const Batch&, const Results&)>& visit) {
  const at::NoGradGuard no_grad;
  const Model& model = experiment.model();
  const Plan plan = model.network().plan(job.activity.with_losses, job.activity.values);
  experiment.require_keys(plan, job.dataset.schema(), job.dataset_name);
  Loader loader(
      job.dataset, job.batching,
      {.epoch = job.epoch, .shard = job.shard, .rng = experiment.rng("data"), .threads = experiment.loading.threads});
  Progress progress(job.activity.name, job.shard.index == 0);
  NoticeLog notices;
  Rng keys = experiment.rng("inference").derive(job.shard.index);
  Pass pass{.epoch = job.epoch, .step = job.step};

  for (bool going = true; going;) {
    std::optional<Batch> batch;
    if (const std::optional<Failure> failure = attempt([&] { batch = loader.next(); })) {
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
      notices.add(part, context.notices);
      try {
        going = going && !visit_error && visit(part, results);
      } catch (const std::exception&) {
        visit_error = std::current_exception();
      }
    };
    if (const std::optional<Failure> failure = model.attempt_in_parts(*batch, pass, job.batching.split_on_oom, run)) {
      reporter.fail(*failure, job.activity, *batch, pass);
    }
    if (visit_error) {
      std::rethrow_exception(visit_error);
    }
    progress.show(batch->progress, "");
  }
  notices.finish(job.dataset_name);
}

}  // namespace rtrain
