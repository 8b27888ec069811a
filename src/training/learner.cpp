#include "training/learner.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "checkpoint/weights.h"
#include "ops/transfer.h"
#include "runtime/deferred_read.h"

namespace rtrain {
namespace {

std::vector<NamedParameter> filtered(std::vector<NamedParameter> parameters, bool (*wanted)(const NamedParameter&)) {
  std::erase_if(parameters, std::not_fn(wanted));
  return parameters;
}

bool is_trainable(const NamedParameter& named) { return named.parameter->trainable; }
bool is_buffer(const NamedParameter& named) { return named.parameter->is_buffer; }

std::vector<at::Tensor> values_of(const std::vector<NamedParameter>& parameters) {
  std::vector<at::Tensor> values;
  values.reserve(parameters.size());
  for (const NamedParameter& named : parameters) {
    values.push_back(named.parameter->value);
  }
  return values;
}

std::vector<double> counts_of(const std::vector<LossValue>& losses) {
  std::vector<double> counts;
  counts.reserve(losses.size());
  for (const LossValue& loss : losses) {
    counts.push_back(double(loss.count));
  }
  return counts;
}

at::Tensor stacked_sums(const std::vector<LossValue>& losses, const at::Tensor& zero) {
  std::vector<at::Tensor> sums(2 * losses.size());
  for (size_t i = 0; i < losses.size(); ++i) {
    sums[i] = losses[i].sum.detach();
    sums[losses.size() + i] = losses[i].too_short.defined() ? losses[i].too_short : zero;
  }
  return at::stack(sums);
}

// Different buffers with one momentum, in a few launches for all.
void move_together(const std::vector<Context::BufferUpdate>& updates, const at::Tensor& halted) {
  std::vector<at::Tensor> buffers, targets;
  std::vector<int64_t> sizes;
  for (const Context::BufferUpdate& update : updates) {
    buffers.push_back(update.buffer.view({-1}));
    targets.push_back(update.target.reshape({-1}));
    sizes.push_back(update.buffer.numel());
  }
  const at::Tensor before = at::cat(buffers);
  const at::Tensor after = at::where(halted > 0, before, before.lerp(at::cat(targets), updates[0].momentum));
  at::_foreach_copy_(buffers, after.split_with_sizes(sizes));
}

}  // namespace

LearnerSettings LearnerSettings::read(const Options& root) {
  return {.optimizer = OptimizerSettings::read(root),
          .clipping = GradientClipping::read(root),
          .average_decay = MovingAverage::read_decay(root),
          .distributed = DistributedSettings::read(root),
          .stop_on_nonfinite = root.get("stop_on_nonfinite_train_score", true)};
}

// What the parts of one step's batch add up to, besides gradients.
struct Learner::BatchTotals {
  // On the device: each loss's sum, followed by each one's LossValue::too_short.
  at::Tensor sums;
  // Of the whole step, since normalised losses are divided by them: on all ranks, and on this one. Both are float64.
  at::Tensor counts, own_counts;
  std::vector<Context::BufferUpdate> buffer_updates;
};

Learner::Learner(const Model& model, const LearnerSettings& settings, const Ranks& ranks,
                 std::vector<NamedParameter> saved)
    : model_(model),
      settings_(settings),
      ranks_(ranks),
      plan_(model.network().plan(true, {})),
      saved_(std::move(saved)),
      trained_(filtered(saved_, is_trainable)),
      buffers_(values_of(filtered(saved_, is_buffer))),
      weights_(values_of(trained_)),
      accumulated_(weights_.size()),
      optimizer_(*settings.optimizer, trained_),
      zero_(model.device().scalar(0)),
      halted_(model.device().scalar(0)) {
  for (const at::Tensor& weight : weights_) {
    weight.requires_grad_();
  }
  if (settings.average_decay) {
    average_.emplace(weights_, *settings.average_decay);
  }
  if (model.device().compute_type() == at::kHalf) {
    loss_scale_.emplace(model.device().get());
  }
  if (ranks.size() > 1 && !has_own_weights()) {
    reducer_ = std::make_unique<GradientReducer>(ranks, weights_, settings.distributed.bucket_bytes);
    if (settings.distributed.shards_optimizer) {
      shards_.emplace(ranks, weights_);
    }
  }
}

std::optional<Failure> Learner::run_step(const Step& step, NoticeLog& notices, DeferredOutcome& outcome) {
  BatchTotals totals;
  // After a kernel of the previous step has failed, even this throws.
  if (std::optional<Failure> failure = attempt([&] {
        totals.sums = at::zeros({2 * std::ssize(model_.network().losses())}, halted_.options());
        if (step.batch.size() == 0) {
          share_counts(std::vector<double>(model_.network().losses().size()), totals);
        }
      })) {
    return failure;
  }
  if (step.batch.size() > 0) {
    if (std::optional<Failure> failure = compute_gradients(step, notices, totals)) {
      return failure;
    }
  }
  return attempt([&] { outcome = apply_gradients(step, totals); });
}

// Ranks sum them on the device, where only the stream waits.
void Learner::share_counts(std::vector<double> own, BatchTotals& totals) const {
  const Array counts = Array::of(std::move(own));
  totals.own_counts = to_tensor(counts);
  const at::Tensor of_all = ranks_.size() > 1 ? to_tensor(counts, model_.device().get()).clone() : totals.own_counts;
  ranks_.start_all_reduce(of_all)();
  totals.counts = of_all;
}

std::optional<Failure> Learner::compute_gradients(const Step& step, NoticeLog& notices, BatchTotals& totals) {
  const auto work = [&](const Batch& part, Context& context) {
    const bool whole = part.size() == step.batch.size();
    if (!totals.counts.defined() && !whole) {
      share_counts(count_in_parts(step), totals);
    }
    const Results results = model_.run(plan_, part, context);
    if (!totals.counts.defined()) {
      share_counts(counts_of(results.losses), totals);
    }
    const at::Tensor new_sums = totals.sums + stacked_sums(results.losses, zero_);
    // Ranks that do not share gradients each learn from their own batch alone.
    const at::Tensor& counts = reducer_ ? totals.counts : totals.own_counts;
    run_backward_pass(model_.objective(results.losses, counts), whole && step.updates && reducer_);
    totals.sums = new_sums;
    std::ranges::copy(context.buffer_updates, std::back_inserter(totals.buffer_updates));
    notices.add(part, context);
  };
  return model_.attempt_in_parts(step.batch, step.pass, step.split_on_oom, work);
}

// A batch that is split needs the counts of all its parts before the first backward pass.
std::vector<double> Learner::count_in_parts(const Step& step) const {
  const at::NoGradGuard no_grad;
  std::vector<double> counts(model_.network().losses().size());
  // A part that fails here fails again in the real pass, which reports it.
  model_.attempt_in_parts(step.batch, step.pass, true, [&](const Batch& part, Context& context) {
    std::ranges::transform(counts, counts_of(model_.run(plan_, part, context).losses), counts.begin(), std::plus{});
  });
  return counts;
}

void Learner::run_backward_pass(const at::Tensor& objective, bool overlap_all_reduce) {
  if (!objective.defined()) {
    return;
  }
  std::vector<at::Tensor> gradients;
  const auto backward = [&] {
    gradients = torch::autograd::grad({objective}, weights_, {loss_scale_ ? loss_scale_->value() : at::Tensor()},
                                      /*retain_graph=*/false, /*create_graph=*/false, /*allow_unused=*/true);
  };
  if (overlap_all_reduce) {
    reducer_->overlap(accumulated_, backward);
  } else {
    backward();
  }
  accumulate_gradients(accumulated_, std::move(gradients));
}

Learner::DeferredOutcome Learner::apply_gradients(const Step& step, const BatchTotals& totals) {
  const at::NoGradGuard no_grad;
  const std::vector<at::Tensor> gradients = step.updates && reducer_ ? reducer_->finish(accumulated_) : accumulated_;
  const at::Tensor norm = gradient_norm(gradients, model_.device().get());

  // Every rank decides on the same numbers: the losses' sums and, last, the mean norm.
  const at::Tensor true_norm = loss_scale_ ? norm / loss_scale_->value() : norm;
  const at::Tensor shared = at::cat({totals.sums, true_norm.reshape({1}) / ranks_.size()});
  ranks_.start_all_reduce(shared)();
  const int64_t losses = totals.counts.numel();
  const at::Tensor overflowed = shared[-1].isfinite().logical_not().to(at::kFloat);
  if (settings_.stop_on_nonfinite) {
    halt_unless_finite(shared.narrow(0, 0, losses), shared[-1], overflowed);
  }

  update_buffers(totals.buffer_updates);
  if (step.updates) {
    update_weights(step, gradients, norm, overflowed);
  }
  if (has_own_weights() && (step.pass.step + 1) % *settings_.distributed.parameter_sync_steps == 0) {
    ranks_.average(weights_, at::kFloat);
  }

  const auto read =
      std::make_shared<DeferredRead>(at::cat({totals.sums.narrow(0, 0, losses), shared, halted_.reshape({1})}));
  return [read, losses, counts = std::make_shared<DeferredRead>(totals.counts)] {
    const std::vector<double> numbers = read->get();
    const auto list = [&](int64_t index) {
      return std::vector(numbers.begin() + index * losses, numbers.begin() + (index + 1) * losses);
    };
    return StepOutcome{.sums = list(1),
                       .counts = counts->get(),
                       .too_short = list(2),
                       .own_sums = list(0),
                       .gradient_norm = numbers[3 * losses],
                       .failed = numbers.back() > 0};
  };
}

void Learner::halt_unless_finite(const at::Tensor& loss_sums, const at::Tensor& norm, const at::Tensor& overflowed) {
  halted_ = halted_.maximum(loss_sums.isfinite().all().logical_not().to(at::kFloat));
  if (loss_scale_) {
    halted_ = halted_.maximum(overflowed * loss_scale_->is_exhausted());
  } else {
    // Clipping by value can mend inf, but not nan.
    halted_ = halted_.maximum(settings_.clipping.max_value > 0 ? norm.isnan().to(at::kFloat) : overflowed);
  }
}

void Learner::update_buffers(const std::vector<Context::BufferUpdate>& updates) const {
  std::vector<Context::BufferUpdate> group;
  for (const Context::BufferUpdate& update : updates) {
    const auto is_its_buffer = [&](const at::Tensor& buffer) { return buffer.is_same(update.buffer); };
    // Statistics that no checkpoint holds must stay as they were preloaded.
    if (std::ranges::none_of(buffers_, is_its_buffer)) {
      continue;
    }
    if (!group.empty() && (group[0].momentum != update.momentum ||
                           std::ranges::any_of(group, is_its_buffer, &Context::BufferUpdate::buffer))) {
      move_together(std::exchange(group, {}), halted_);
    }
    group.push_back(update);
  }
  if (!group.empty()) {
    move_together(group, halted_);
  }
}

void Learner::update_weights(const Step& step, const std::vector<at::Tensor>& gradients, const at::Tensor& norm,
                             const at::Tensor& overflowed) {
  const at::Tensor skip = loss_scale_ ? halted_.maximum(overflowed) : halted_;
  const at::Tensor scale = loss_scale_ ? loss_scale_->value() : model_.device().scalar(1);
  const at::Tensor divisor = settings_.clipping.apply(gradients, norm, scale);
  const ops::Followers averages = average_ ? average_->at_step(step.pass.step) : ops::Followers{};
  if (shards_) {
    optimizer_.update(shards_->own_part(gradients), step.rate, divisor, skip);
    shards_->share_weights();
    ops::update_followers(weights_, averages, skip);
  } else {
    optimizer_.update(gradients, step.rate, divisor, skip, averages);
  }
  std::ranges::fill(accumulated_, at::Tensor());
  if (loss_scale_) {
    loss_scale_->update(overflowed);
  }
}

void Learner::end_epoch() {
  std::ranges::fill(accumulated_, at::Tensor());
  // In double precision, what is already the same on all ranks stays exactly as it is.
  ranks_.average(buffers_, at::kDouble);
  if (has_own_weights()) {
    ranks_.average(weights_, at::kDouble);
    if (average_) {
      ranks_.average(average_->averages(), at::kDouble);
    }
  }
}

void Learner::with_averaged_weights(const std::function<void()>& action) {
  if (!average_) {
    action();
    return;
  }
  average_->swap_with_weights();
  action();
  average_->swap_with_weights();
}

Value Learner::model() {
  Value result;
  with_averaged_weights([&] { result = state_dict(saved_); });
  return result;
}

Value::Dict Learner::optimizer_state(double rate, bool is_wanted) const {
  if (!is_wanted && !shards_) {
    return {};
  }
  Value::Dict state = optimizer_.save(rate, [&](size_t parameter, const ParameterState& own) {
    return shards_ ? shards_->collect_state(parameter, own) : own;
  });
  if (!is_wanted) {
    return {};
  }
  if (average_) {
    state.emplace_back("trained_weights", state_dict(trained_));
  }
  if (loss_scale_) {
    state.emplace_back("loss_scale", loss_scale_->save());
  }
  return state;
}

void Learner::load_optimizer_state(const Value& file) {
  const at::NoGradGuard no_grad;
  optimizer_.load(file, [&](size_t parameter) { return !shards_ || shards_->owns(parameter); });
  if (const Value* weights = file.find("trained_weights")) {
    assign_weights(trained_, *weights, "the optimizer file");
  }
  if (const Value* scale = file.find("loss_scale"); scale != nullptr && loss_scale_) {
    loss_scale_->load(*scale);
  }
}

Value::Dict Learner::local_state() const {
  Value::Dict gradients;
  for (size_t i = 0; i < trained_.size(); ++i) {
    if (accumulated_[i].defined()) {
      gradients.emplace_back(trained_[i].name, to_array(accumulated_[i]));
    }
  }
  return {{"waiting_gradients", std::move(gradients)}, {"buffers", state_dict(filtered(saved_, is_buffer))}};
}

void Learner::load_local_state(const Value& file) {
  assign_weights(saved_, file.at("buffers"), "the saved state");
  for (size_t i = 0; i < trained_.size(); ++i) {
    if (const Value* gradient = file.at("waiting_gradients").find(trained_[i].name)) {
      accumulated_[i] = to_tensor(gradient->as_array(), model_.device().get()).clone();
    }
  }
}

}  // namespace rtrain
