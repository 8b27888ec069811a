#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <vector>

#include "distributed/gradient_reducer.h"
#include "distributed/ranks.h"
#include "optim/optimizer.h"
#include "runtime/experiment.h"
#include "runtime/progress.h"

namespace rtrain {

struct Step {
  // Empty on a rank that has run out of batches.
  Batch batch;
  Pass pass;
  double rate = 0;
  bool updates = true;
};

// What a step gave, summed over the ranks. The lists have an entry for each loss.
struct StepOutcome {
  std::vector<double> sums, counts;
  std::vector<double> own_sums;
  // Of all gradients since the last update, before clipping.
  double gradient_norm = 0;
  // An inf or nan that stops the run. The parameters are still those from before this step.
  bool failed = false;
};

// Changes the parameters, a step at a time, without ever waiting for the device.
class Learner {
 public:
  using LateOutcome = std::function<StepOutcome()>;

  // `saved` are the parameters of a checkpoint; those that are trainable are trained.
  Learner(const Experiment& experiment, const Ranks& ranks, std::vector<NamedParameter> saved);

  // Gives a Failure, or sets `outcome` to a function that is best called after the next step has begun.
  std::optional<Failure> take(const Step& step, NoticeLog& notices, LateOutcome& outcome);
  // Drops the waiting gradients, and brings the ranks' parameters and running statistics to their mean.
  void end_epoch();

  // Runs `action` with the moving average in place of the weights, if there is one.
  void with_averaged_weights(const std::function<void()>& action);

  // A save has three parts. `model` holds the moving average if there is one, as that is what gets scored.
  Value model();
  Value::Dict optimizer_state(double rate) const;
  // What differs between ranks inside an epoch: waiting gradients and running statistics.
  Value::Dict local_state() const;

  // After `model` has been loaded into the parameters.
  void load_optimizer_state(const Value& file);
  void load_local_state(const Value& file);

 private:
  struct Backward;

  std::optional<Failure> run_backward(const Step& step, NoticeLog& notices, Backward& backward);
  std::vector<double> count_in_parts(const Step& step) const;
  void add_gradients(const at::Tensor& objective, bool overlap);
  LateOutcome finish(const Step& step, const Backward& backward);
  void update(const Step& step, const std::vector<at::Tensor>& gradients, const at::Tensor& norm,
              const at::Tensor& skip);
  void average_over_ranks(const std::vector<at::Tensor>& tensors, at::ScalarType precision) const;
  void swap_in_average();

  const Model& model_;
  const Settings& settings_;
  const Ranks& ranks_;
  Plan plan_;
  std::vector<NamedParameter> saved_, trained_;
  std::vector<at::Tensor> buffers_;
  // These three have an entry for each trained parameter; the last is empty without a moving average.
  std::vector<at::Tensor> weights_, waiting_, average_;
  Optimizer optimizer_;
  std::unique_ptr<GradientReducer> reducer_;
  // 1 from the first inf or nan on, which holds back every update until the host has noticed.
  at::Tensor halted_;
  // Keeps float16 gradients from vanishing. Undefined for other types.
  at::Tensor loss_scale_, steps_at_scale_;
};

}  // namespace rtrain
