#include "ops/optimizer_kernels.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "kernels/cpu/adam.h"
#include "ops/differentiable.h"
#include "ops/paths.h"
#include "ops/run_task.h"

namespace rtrain::ops {
namespace {

// Arrays of one piece and of two, with a short last pack, and copies in both types.
Tensors optimizer_trial(const at::TensorOptions& options) {
  const at::NoGradGuard no_grad;
  AdamTensors tensors;
  tensors.followers.average_share = 0.25;
  uint64_t seed = 0;
  for (const int64_t size : {kernels::kArrayPiece + 13, int64_t{5}}) {
    const auto next = [&] { return trial_input({size}, options, ++seed); };
    tensors.parameters.push_back(next());
    tensors.gradients.push_back(next());
    tensors.first_moments.push_back(next());
    tensors.second_moments.push_back(next().add_(1.5));
    tensors.steps.push_back(at::full({}, size % 3, options));
    tensors.followers.averages.push_back(next());
    tensors.followers.casts.push_back(next().to(size > 5 ? at::kHalf : at::kBFloat16));
  }
  clip_values(tensors.gradients, at::full({}, 0.75, options));
  Tensors all = {global_norm(tensors.gradients)};
  const AdamSettings settings{0.9, 0.8, 0.5, 1e-8, 0.25, true};
  for (const double skip : {0, 1}) {
    adam_update(tensors, settings, at::full({}, 0.5, options), at::full({}, skip, options));
  }
  // One step of bfloat16 is more than the check allows, so that copy is compared with its own source.
  append(all, {tensors.followers.casts[0], tensors.followers.casts[1].sub(tensors.parameters[1].to(at::kBFloat16))});
  update_followers(tensors.parameters, tensors.followers, at::full({}, 0, options));
  for (const Tensors& list :
       {tensors.parameters, tensors.first_moments, tensors.second_moments, tensors.steps, tensors.followers.averages}) {
    append(all, list);
  }
  return all;
}

const CudaPath kOptimizerPath("optimizer", &optimizer_trial);

bool are_float_arrays(const Tensors& tensors) {
  return std::ranges::all_of(tensors,
                             [](const at::Tensor& x) { return x.scalar_type() == at::kFloat && x.is_contiguous(); });
}

bool suit_cpu_kernels(const Tensors& tensors) {
  return are_float_arrays(tensors) && std::ranges::all_of(tensors, takes_fast_path);
}

bool suit_cuda_kernels(const Tensors& tensors) {
  return !tensors.empty() && are_float_arrays(tensors) && kOptimizerPath.takes(tensors.front());
}

std::vector<kernels::FloatArray> arrays_of(const Tensors& tensors) {
  std::vector<kernels::FloatArray> arrays;
  arrays.reserve(tensors.size());
  for (const at::Tensor& x : tensors) {
    arrays.push_back({x.numel(), floats_of(x)});
  }
  return arrays;
}

// The entry of a list for parameter i; undefined if the list is empty.
at::Tensor entry_for(const Tensors& parameters, size_t i, const Tensors& list) {
  const at::Tensor x = list.empty() ? at::Tensor() : list.at(i);
  TORCH_CHECK(!x.defined() || x.numel() == parameters[i].numel(),
              "a parameter, its gradient and its moments must be of one size");
  return x;
}

// Without gradients the task only updates the followers.
void run_adam_task(const AdamTensors& tensors, const Followers& followers, const kernels::AdamRule& rule,
                   const at::Tensor& divisor, const at::Tensor& skip) {
  std::vector<kernels::AdamParameter> parameters;
  parameters.reserve(tensors.parameters.size());
  for (size_t i = 0; i < tensors.parameters.size(); ++i) {
    const auto entry = [&](const Tensors& list) { return entry_for(tensors.parameters, i, list); };
    parameters.push_back({tensors.parameters[i].numel(), floats_of(tensors.parameters[i]),
                          floats_of(entry(tensors.gradients)), floats_of(entry(tensors.first_moments)),
                          floats_of(entry(tensors.second_moments)),
                          tensors.gradients.empty() ? nullptr : floats_of(tensors.steps.at(i)),
                          floats_of(entry(followers.averages)), values_of(entry(followers.casts))});
  }
  run_task(kernels::AdamTask{parameters, rule, floats_of(divisor), floats_of(skip),
                             static_cast<float>(followers.average_share)},
           skip.device());
}

void count_step(const Tensors& steps, const at::Tensor& skip) {
  at::_foreach_add_(steps, std::vector(steps.size(), 1 - skip.reshape({})));
}

void plain_adam_update(const AdamTensors& tensors, const AdamSettings& settings, const at::Tensor& gradient_divisor,
                       const at::Tensor& skip) {
  const auto update = [&](const auto&... arguments) {
    settings.decoupled ? at::_fused_adamw_(arguments...) : at::_fused_adam_(arguments...);
  };
  update(tensors.parameters, tensors.gradients, tensors.first_moments, tensors.second_moments, at::TensorList(),
         tensors.steps, settings.rate, settings.beta1, settings.beta2, settings.weight_decay, settings.eps,
         /*amsgrad=*/false, /*maximize=*/false, gradient_divisor, skip);
}

kernels::AdamRule rule_of(const AdamSettings& settings) {
  return {.rate = settings.rate,
          .beta1 = settings.beta1,
          .beta2 = settings.beta2,
          .eps = settings.eps,
          .penalty = settings.decoupled ? 0 : settings.weight_decay,
          .shrinkage = settings.decoupled ? 1 - settings.rate * settings.weight_decay : 1};
}

}  // namespace

at::Tensor global_norm(const Tensors& gradients) {
  const bool on_gpu = suit_cuda_kernels(gradients);
  if (!on_gpu && !suit_cpu_kernels(gradients)) {
    return at::stack(at::_foreach_norm(gradients)).norm().to(at::kFloat);
  }
  const std::vector<kernels::FloatArray> arrays = arrays_of(gradients);
  int64_t pieces = 0;
  for (const kernels::FloatArray& array : arrays) {
    pieces += kernels::divide_up(array.size, kernels::kArrayPiece);
  }
  at::Tensor norm = at::empty({}, on_gpu ? gradients.front().options() : at::dtype(at::kFloat));
  const at::Tensor work = on_gpu ? norm.new_empty({pieces}) : at::Tensor();
  run_task(kernels::GlobalNormTask{arrays, floats_of(norm), floats_of(work)}, norm.device());
  return norm;
}

void clip_values(const Tensors& gradients, const at::Tensor& limit) {
  if (suit_cuda_kernels(gradients)) {
    launch(kernels::ClipValuesTask{arrays_of(gradients), floats_of(limit)}, limit.device());
    return;
  }
  const at::Tensor least = -limit;
  for (const at::Tensor& gradient : gradients) {
    gradient.clamp_(least, limit);
  }
}

void update_followers(const Tensors& parameters, const Followers& followers, const at::Tensor& skip) {
  const at::NoGradGuard no_grad;
  if (!followers.averages.empty()) {
    if (suit_cuda_kernels(parameters)) {
      run_adam_task({parameters, {}, {}, {}, {}}, followers, {}, {}, skip);
      return;
    }
    const at::Tensor share = (1 - skip) * followers.average_share;
    for (size_t i = 0; i < parameters.size(); ++i) {
      followers.averages.at(i).lerp_(parameters[i], share);
    }
  }
  Tensors casts, sources;
  for (size_t i = 0; i < followers.casts.size(); ++i) {
    if (followers.casts[i].defined()) {
      casts.push_back(followers.casts[i]);
      sources.push_back(parameters.at(i));
    }
  }
  if (!casts.empty()) {
    at::_foreach_copy_(casts, sources);
  }
}

void adam_update(const AdamTensors& tensors, const AdamSettings& settings, const at::Tensor& gradient_divisor,
                 const at::Tensor& skip) {
  if (tensors.parameters.empty()) {
    return;
  }
  const at::NoGradGuard no_grad;
  const bool arrays = are_float_arrays(tensors.gradients) && are_float_arrays(tensors.first_moments) &&
                      are_float_arrays(tensors.second_moments);
  if (arrays && suit_cuda_kernels(tensors.parameters)) {
    count_step(tensors.steps, skip);
    run_adam_task(tensors, tensors.followers, rule_of(settings), gradient_divisor, skip);
    return;
  }
  if (arrays && suit_cpu_kernels(tensors.parameters)) {
    for (const at::Tensor& step : tensors.steps) {
      *floats_of(step) += 1 - *floats_of(skip);
    }
    run_adam_task(tensors, {}, rule_of(settings), gradient_divisor, skip);
  } else {
    count_step(tensors.steps, skip);
    plain_adam_update(tensors, settings, gradient_divisor, skip);
  }
  update_followers(tensors.parameters, tensors.followers, skip);
}

}  // namespace rtrain::ops
