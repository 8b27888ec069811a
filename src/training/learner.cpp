#include "training/learner.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_amp_update_scale.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "checkpoint/weights.h"
#include "ops/optimizer_kernels.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

// The defaults of PyTorch's GradScaler.
constexpr double kFirstLossScale = 65536;
constexpr int64_t kStepsToDoubleScale = 2000;
// Gradients that are still not finite at this scale have another cause.
constexpr double kLeastLossScale = 0x1p-14;

std::vector<NamedParameter> those(std::vector<NamedParameter> parameters, bool (*wanted)(const NamedParameter&)) {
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

std::vector<at::Tensor> defined_ones(std::vector<at::Tensor> tensors) {
  std::erase_if(tensors, [](const at::Tensor& tensor) { return !tensor.defined(); });
  return tensors;
}

std::vector<double> counts_of(const std::vector<LossValue>& losses) {
  std::vector<double> counts;
  counts.reserve(losses.size());
  for (const LossValue& loss : losses) {
    counts.push_back(double(loss.count));
  }
  return counts;
}

// Autograd may hand one tensor to two parameters, or give a view of another layout.
at::Tensor exclusively_owned(at::Tensor gradient) {
  const bool alone = gradient.is_contiguous() && gradient.use_count() == 1 && gradient.storage().use_count() == 1;
  return alone ? std::move(gradient) : gradient.clone(at::MemoryFormat::Contiguous);
}

}  // namespace

// What the forward and backward passes of one step leave besides gradients.
struct Learner::Backward {
  // On the device.
  at::Tensor sums;
  // Of the whole step on all ranks, since normalised losses are divided by them.
  std::optional<std::vector<double>> counts;
  std::vector<double> own_counts;
  std::vector<Context::BufferUpdate> buffer_updates;
};

Learner::Learner(const Experiment& experiment, const Ranks& ranks, std::vector<NamedParameter> saved)
    : model_(experiment.model()),
      settings_(experiment.settings()),
      ranks_(ranks),
      plan_(model_.network().plan(true, {})),
      saved_(std::move(saved)),
      trained_(those(saved_, is_trainable)),
      buffers_(values_of(those(saved_, is_buffer))),
      weights_(values_of(trained_)),
      waiting_(weights_.size()),
      optimizer_(*settings_.optimizer, trained_),
      halted_(model_.device().scalar(0)) {
  for (const at::Tensor& weight : weights_) {
    if (settings_.average_decay) {
      average_.push_back(weight.clone());
    }
    weight.requires_grad_();
  }
  if (ranks.size() > 1 && !settings_.parameter_sync_steps) {
    reducer_ = std::make_unique<GradientReducer>(ranks, weights_, settings_.bucket_bytes);
  }
  if (model_.device().compute_type() == at::kHalf) {
    loss_scale_ = model_.device().scalar(kFirstLossScale);
    steps_at_scale_ = at::zeros({}, halted_.options().dtype(at::kInt));
  }
}

std::optional<Failure> Learner::take(const Step& step, NoticeLog& notices, LateOutcome& outcome) {
  Backward backward;
  // After a kernel of the previous step has failed, even this throws.
  if (std::optional<Failure> failure =
          attempt([&] { backward.sums = at::zeros({std::ssize(model_.network().losses())}, halted_.options()); })) {
    return failure;
  }
  if (step.batch.size() == 0) {
    backward.counts = ranks_.sum(std::vector<double>(backward.sums.numel()));
  } else if (std::optional<Failure> failure = run_backward(step, notices, backward)) {
    return failure;
  }
  return attempt([&] { outcome = finish(step, backward); });
}

std::optional<Failure> Learner::run_backward(const Step& step, NoticeLog& notices, Backward& backward) {
  const auto share_counts = [&](std::vector<double> own) {
    backward.counts = ranks_.sum(own);
    backward.own_counts = std::move(own);
  };
  const auto work = [&](const Batch& part, Context& context) {
    const bool whole = part.size() == step.batch.size();
    if (!backward.counts && !whole) {
      share_counts(count_in_parts(step));
    }
    const Results results = model_.run(plan_, part, context);
    if (!backward.counts) {
      share_counts(counts_of(results.losses));
    }
    std::vector<at::Tensor> sums;
    sums.reserve(results.losses.size());
    for (const LossValue& loss : results.losses) {
      sums.push_back(loss.sum.detach());
    }
    const at::Tensor total = backward.sums + at::stack(sums);
    // Ranks that do not share gradients each learn from their own batch alone.
    const std::vector<double>& counts = reducer_ ? *backward.counts : backward.own_counts;
    add_gradients(model_.objective(results.losses, counts), whole && step.updates && reducer_);
    backward.sums = total;
    std::ranges::copy(context.buffer_updates, std::back_inserter(backward.buffer_updates));
    notices.add(part, context.notices);
  };
  return model_.attempt_in_parts(step.batch, step.pass, settings_.split_training_on_oom, work);
}

std::vector<double> Learner::count_in_parts(const Step& step) const {
  const at::NoGradGuard no_grad;
  std::vector<double> counts(model_.network().losses().size());
  // A part that fails here fails again in the real pass, which reports it.
  model_.attempt_in_parts(step.batch, step.pass, true, [&](const Batch& part, Context& context) {
    std::ranges::transform(counts, counts_of(model_.run(plan_, part, context).losses), counts.begin(), std::plus{});
  });
  return counts;
}

// Nothing changes before the last allocation has succeeded, so a batch that did not fit can be split.
void Learner::add_gradients(const at::Tensor& objective, bool overlap) {
  if (!objective.defined()) {
    return;
  }
  std::vector<at::Tensor> gradients;
  const auto backward = [&] {
    gradients = torch::autograd::grad({objective}, weights_, {loss_scale_}, /*retain_graph=*/false,
                                      /*create_graph=*/false, /*allow_unused=*/true);
  };
  if (overlap) {
    reducer_->overlap(waiting_, backward);
  } else {
    backward();
  }
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].defined() && !waiting_[i].defined()) {
      gradients[i] = exclusively_owned(std::move(gradients[i]));
    }
  }
  std::vector<at::Tensor> sums, terms;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!waiting_[i].defined()) {
      waiting_[i] = gradients[i];
    } else if (gradients[i].defined()) {
      sums.push_back(waiting_[i]);
      terms.push_back(gradients[i]);
    }
  }
  if (!sums.empty()) {
    at::_foreach_add_(sums, terms);
  }
}

Learner::LateOutcome Learner::finish(const Step& step, const Backward& backward) {
  const at::NoGradGuard no_grad;
  const std::vector<at::Tensor> gradients = step.updates && reducer_ ? reducer_->finish(waiting_) : waiting_;
  const std::vector<at::Tensor> reached = defined_ones(gradients);
  const at::Tensor norm = reached.empty() ? model_.device().scalar(0) : ops::global_norm(reached);

  // Every rank decides on the same numbers: the losses' sums and, last, the mean norm.
  const at::Tensor true_norm = loss_scale_.defined() ? norm / loss_scale_ : norm;
  const at::Tensor shared = at::cat({backward.sums, true_norm.reshape({1}) / ranks_.size()});
  ranks_.start_sum(shared)();
  const int64_t losses = backward.sums.numel();
  const at::Tensor overflowed = shared[losses].isfinite().logical_not().to(at::kFloat);
  if (settings_.stop_on_nonfinite) {
    halted_ = halted_.maximum(shared.narrow(0, 0, losses).isfinite().all().logical_not().to(at::kFloat));
    if (loss_scale_.defined()) {
      halted_ = halted_.maximum(overflowed * (loss_scale_ < kLeastLossScale));
    } else {
      // Clipping by value can mend inf, but not nan.
      halted_ = halted_.maximum(settings_.clip_value > 0 ? shared[losses].isnan().to(at::kFloat) : overflowed);
    }
  }

  for (const auto& [buffer, target, momentum] : backward.buffer_updates) {
    // Statistics that no checkpoint holds must stay as they were preloaded.
    if (std::ranges::any_of(buffers_, [&](const at::Tensor& saved) { return saved.is_same(buffer); })) {
      buffer.copy_(at::where(halted_ > 0, buffer, buffer.lerp(target, momentum)));
    }
  }
  if (step.updates) {
    update(step, gradients, norm, loss_scale_.defined() ? halted_.maximum(overflowed) : halted_);
    if (loss_scale_.defined()) {
      at::_amp_update_scale_(loss_scale_, steps_at_scale_, overflowed, 2, 0.5, kStepsToDoubleScale);
    }
  }
  if (settings_.parameter_sync_steps && (step.pass.step + 1) % *settings_.parameter_sync_steps == 0) {
    average_over_ranks(weights_, at::kFloat);
  }

  const auto read = std::make_shared<LateRead>(at::cat({shared, backward.sums, halted_.reshape({1})}));
  return [read, losses, counts = *backward.counts] {
    const std::vector<double> numbers = read->get();
    return StepOutcome{.sums = {numbers.begin(), numbers.begin() + losses},
                       .counts = counts,
                       .own_sums = {numbers.begin() + losses + 1, numbers.end() - 1},
                       .gradient_norm = numbers[losses],
                       .failed = numbers.back() > 0};
  };
}

void Learner::update(const Step& step, const std::vector<at::Tensor>& gradients, const at::Tensor& norm,
                     const at::Tensor& skip) {
  const std::vector<at::Tensor> reached = defined_ones(gradients);
  const at::Tensor scale = loss_scale_.defined() ? loss_scale_ : model_.device().scalar(1);
  at::Tensor divisor = scale;
  if (settings_.clip_value > 0) {
    const at::Tensor limit = scale * settings_.clip_value;
    for (const at::Tensor& gradient : reached) {
      gradient.clamp_(-limit, limit);
    }
  }
  if (settings_.clip_norm > 0 && !reached.empty()) {
    const at::Tensor clamped_norm = (settings_.clip_value > 0 ? ops::global_norm(reached) : norm) / scale;
    divisor = scale * ((clamped_norm + 1e-6) / settings_.clip_norm).clamp_min(1);
  }
  optimizer_.update(gradients, step.rate, divisor, skip);
  std::ranges::fill(waiting_, at::Tensor());

  if (settings_.average_decay) {
    // Early on the average forgets faster, so that the start values leave no trace.
    const auto steps = double(step.pass.step);
    const at::Tensor share = (1 - skip) * (1 - std::min(*settings_.average_decay, (steps + 1) / (steps + 10)));
    for (size_t i = 0; i < average_.size(); ++i) {
      average_[i].lerp_(weights_[i], share);
    }
  }
}

void Learner::end_epoch() {
  std::ranges::fill(waiting_, at::Tensor());
  // In double precision, what is already the same on all ranks stays exactly as it is.
  average_over_ranks(buffers_, at::kDouble);
  if (settings_.parameter_sync_steps) {
    average_over_ranks(weights_, at::kDouble);
    average_over_ranks(average_, at::kDouble);
  }
}

void Learner::average_over_ranks(const std::vector<at::Tensor>& tensors, at::ScalarType precision) const {
  if (ranks_.size() == 1) {
    return;
  }
  const at::NoGradGuard no_grad;
  std::vector<std::pair<at::Tensor, std::function<void()>>> sums;
  sums.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    const at::Tensor sum = tensor.detach().to(precision).contiguous();
    sums.emplace_back(sum, ranks_.start_sum(sum));
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [sum, wait] = sums[i];
    wait();
    tensors[i].copy_(sum / ranks_.size());
  }
}

void Learner::swap_in_average() {
  for (size_t i = 0; i < average_.size(); ++i) {
    const at::Tensor current = weights_[i].data();
    weights_[i].set_data(average_[i]);
    average_[i] = current;
  }
}

void Learner::with_averaged_weights(const std::function<void()>& action) {
  swap_in_average();
  action();
  swap_in_average();
}

Value Learner::model() {
  Value result;
  with_averaged_weights([&] { result = state_dict(saved_); });
  return result;
}

Value::Dict Learner::optimizer_state(double rate) const {
  Value::Dict state = optimizer_.save(rate);
  if (!average_.empty()) {
    state.emplace_back("trained_weights", state_dict(trained_));
  }
  if (loss_scale_.defined()) {
    state.emplace_back("loss_scale", Value::List{loss_scale_.item<double>(), steps_at_scale_.item<int64_t>()});
  }
  return state;
}

void Learner::load_optimizer_state(const Value& file) {
  const at::NoGradGuard no_grad;
  optimizer_.load(file);
  if (const Value* weights = file.find("trained_weights")) {
    assign_weights(trained_, *weights, "the optimizer file");
  }
  if (const Value* scale = file.find("loss_scale"); scale != nullptr && loss_scale_.defined()) {
    loss_scale_.fill_(scale->as_list().at(0).as_number());
    steps_at_scale_.fill_(scale->as_list().at(1).as_int());
  }
}

Value::Dict Learner::local_state() const {
  Value::Dict waiting;
  for (size_t i = 0; i < trained_.size(); ++i) {
    if (waiting_[i].defined()) {
      waiting.emplace_back(trained_[i].name, to_array(waiting_[i]));
    }
  }
  return {{"waiting_gradients", std::move(waiting)}, {"buffers", state_dict(those(saved_, is_buffer))}};
}

void Learner::load_local_state(const Value& file) {
  assign_weights(saved_, file.at("buffers"), "the saved state");
  for (size_t i = 0; i < trained_.size(); ++i) {
    if (const Value* gradient = file.at("waiting_gradients").find(trained_[i].name)) {
      waiting_[i] = to_tensor(gradient->as_array(), model_.device().get()).clone();
    }
  }
}

}  // namespace rtrain
