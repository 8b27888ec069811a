#include "ops/self_check.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <cmath>
#include <new>
#include <span>

#include "base/rng.h"
#include "ops/paths.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

// The check looks for a broken kernel, not for one that rounds differently. Float32 leaves room for TF32.
double trial_tolerance(at::ScalarType type) { return type == at::kBFloat16 ? 6e-2 : type == at::kHalf ? 1e-2 : 4e-3; }

// Errors count as a share of a result's largest value plus this, since some gradients are nothing but rounding.
constexpr double kLeastTrialScale = 0.1;

auto rewind_at_exit(at::Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  return c10::make_scope_exit([generator, state = generator.get_state()]() mutable { generator.set_state(state); });
}

// Whatever mode the caller is in, a trial has gradients and no autocast.
std::vector<at::Tensor> run_trial(CudaPath::Trial trial, const at::TensorOptions& options) {
  const c10::InferenceMode with_autograd(false);
  const c10::impl::ForceDispatchKeyGuard usual_keys(c10::default_included_set, c10::default_excluded_set);
  // The backward pass stays on this thread, which knows that a trial is running. `with_autograd` undoes this.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  const auto rewind = rewind_at_exit(options.device());
  return trial(options);
}

std::optional<std::string> compare_results(const at::Tensor& actual, const at::Tensor& expected, double tolerance) {
  if (!actual.defined() || !expected.defined()) {
    return actual.defined() == expected.defined() ? std::nullopt : std::optional("is missing on one side");
  }
  if (actual.sizes() != expected.sizes()) {
    return fmt::format("has the shape [{}] in place of [{}]", fmt::join(actual.sizes(), ", "),
                       fmt::join(expected.sizes(), ", "));
  }
  const Array actual_array = to_array(actual).cast(DType::float64);
  const Array expected_array = to_array(expected).cast(DType::float64);
  const std::span<const double> found = actual_array.values<double>(), wanted = expected_array.values<double>();
  double largest = 0;
  for (const double value : wanted) {
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  }
  const double allowed = expected.is_floating_point() ? tolerance * (largest + kLeastTrialScale) : 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    // Equal infinities agree, and a nan agrees with nothing.
    if (found[i] != wanted[i] && !(std::abs(found[i] - wanted[i]) <= allowed)) {
      return fmt::format("has {:.6g} in place of {:.6g} at element {}", found[i], wanted[i], i);
    }
  }
  return std::nullopt;
}

std::optional<std::string> compare_trials(CudaPath::Trial trial, const at::TensorOptions& options) {
  const std::vector<at::Tensor> actual = run_trial(trial, options);
  // On the GPU the twin would load many kernels that the run never needs, which takes longer than all the trials.
  const PlainPaths plain;
  const std::vector<at::Tensor> expected = run_trial(trial, options.device(at::kCPU));
  if (actual.size() != expected.size()) {
    return fmt::format("it gave {} results in place of {}", actual.size(), expected.size());
  }
  const double tolerance = trial_tolerance(options.dtype().toScalarType());
  for (size_t i = 0; i < expected.size(); ++i) {
    if (const std::optional<std::string> problem = compare_results(actual[i], expected[i], tolerance)) {
      return fmt::format("result {} {}", i, *problem);
    }
  }
  return std::nullopt;
}

}  // namespace

at::Tensor trial_input(at::IntArrayRef sizes, const at::TensorOptions& options, uint64_t seed) {
  const at::Tensor host = at::empty(sizes, at::kFloat);
  Rng rng = Rng(seed).derive("trial");
  std::generate_n(host.mutable_data_ptr<float>(), host.numel(), [&] { return float(2 * rng.uniform() - 1); });
  return host.to(options.dtype()).to(options.device()).set_requires_grad(options.requires_grad());
}

std::vector<at::Tensor> with_gradients(const at::Tensor& result, at::TensorList inputs) {
  constexpr uint64_t kWeightsSeed = 0x9d;
  std::vector<at::Tensor> all =
      torch::autograd::grad({result}, inputs.vec(), {trial_input(result.sizes(), result.options(), kWeightsSeed)},
                            /*retain_graph=*/false, /*create_graph=*/false, /*allow_unused=*/true);
  all.insert(all.begin(), result.detach());
  return all;
}

std::optional<std::string> find_disagreement(CudaPath::Trial trial, const at::TensorOptions& options) {
  // The failure of an earlier kernel is not this trial's.
  at::accelerator::getCurrentStream(options.device().index()).synchronize();
  try {
    return compare_trials(trial, options);
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace rtrain::ops
