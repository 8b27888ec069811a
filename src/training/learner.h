#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <vector>

#include "distributed/gradient_reducer.h"
#include "distributed/optimizer_shards.h"
#include "distributed/ranks.h"
#include "optim/gradients.h"
#include "optim/moving_average.h"
#include "optim/optimizer.h"
#include "runtime/model.h"
#include "runtime/progress.h"

namespace rtrain {

// How a step changes the parameters.
struct LearnerSettings {
  static LearnerSettings read(const Options& root);

  std::optional<OptimizerSettings> optimizer;
  GradientClipping clipping;
  std::optional<double> average_decay;
  DistributedSettings distributed;
  bool stop_on_nonfinite = true;
};

struct Step {
  // Empty on a rank that has run out of batches.
  Batch batch;
  Pass pass;
  double rate = 0;
  // If false, the gradients are only accumulated.
  bool updates = true;
  bool split_on_oom = true;
};

// What a step gave. The lists have an entry for each loss.
struct StepOutcome {
  // Over all ranks.
  std::vector<double> sums, counts, too_short;
  // Of this rank's batch.
  std::vector<double> own_sums;
  // Of all gradients since the last update, before clipping.
  double gradient_norm = 0;
  // An inf or nan that stops the run. The parameters are still those from before this step.
  bool failed = false;
};

// Changes the parameters, a step at a time, without ever waiting for the device.
class Learner {
 public:
  // Waits for the device, so it is best called after the next step has begun.
  using DeferredOutcome = std::function<StepOutcome()>;

  // `saved` are the parameters of a checkpoint; those that are trainable are trained.
  Learner(const Model& model, const LearnerSettings& settings, const Ranks& ranks, std::vector<NamedParameter> saved);

  // Gives a Failure, or sets `outcome`.
  std::optional<Failure> run_step(const Step& step, NoticeLog& notices, DeferredOutcome& outcome);
  // Drops the accumulated gradients, and brings the ranks' parameters and running statistics to their mean.
  void end_epoch();

  // Whether the weights and the optimizer's state can differ from those of the other ranks.
  bool has_own_weights() const { return settings_.distributed.parameter_sync_steps.has_value(); }
  // Runs `action` with the moving average in place of the weights, if there is one.
  void with_averaged_weights(const std::function<void()>& action);

  // A save has three parts. `model` holds the moving average if there is one, as that is what gets scored.
  Value model();
  // All ranks call it, as each may hold a part. It is empty on those that do not want it.
  Value::Dict optimizer_state(double rate, bool is_wanted) const;
  // What differs between ranks inside an epoch: accumulated gradients and running statistics.
  Value::Dict local_state() const;

  // Call these after `model` has been loaded into the parameters.
  void load_optimizer_state(const Value& file);
  void load_local_state(const Value& file);

 private:
  struct BatchTotals;

  void share_counts(std::vector<double> own, BatchTotals& totals) const;
  std::optional<Failure> compute_gradients(const Step& step, NoticeLog& notices, BatchTotals& totals);
  std::vector<double> count_in_parts(const Step& step) const;
  void run_backward_pass(const at::Tensor& objective, bool overlap_all_reduce);
  DeferredOutcome apply_gradients(const Step& step, const BatchTotals& totals);
  void halt_unless_finite(const at::Tensor& loss_sums, const at::Tensor& norm, const at::Tensor& overflowed);
  void update_buffers(const std::vector<Context::BufferUpdate>& updates) const;
  void update_weights(const Step& step, const std::vector<at::Tensor>& gradients, const at::Tensor& norm,
                      const at::Tensor& overflowed);

  const Model& model_;
  const LearnerSettings& settings_;
  const Ranks& ranks_;
  Plan plan_;
  std::vector<NamedParameter> saved_, trained_;
  std::vector<at::Tensor> buffers_;
  // For each trained parameter its value, and the sum of its gradients since the last update.
  std::vector<at::Tensor> weights_, accumulated_;
  Optimizer optimizer_;
  std::optional<MovingAverage> average_;
  // Only with float16.
  std::optional<LossScale> loss_scale_;
  std::unique_ptr<GradientReducer> reducer_;
  std::optional<OptimizerShards> shards_;
  at::Tensor zero_;
  // 1 from the first inf or nan on, which holds back every update until the host has noticed.
  at::Tensor halted_;
};

}  // namespace rtrain
