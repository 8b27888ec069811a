#include "ops/cuda_path.h"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <future>
#include <stdexcept>
#include <string>

#include "base/log.h"
#include "kernels/cuda_kernels.h"
#include "kernels/rows.h"
#include "ops/paths.h"
#include "support/cuda_device.h"
#include "support/scratch_folder.h"

namespace rtrain {
namespace {

using Catch::Matchers::ContainsSubstring;

at::Tensor ones_on_gpu(at::ScalarType type = at::kFloat) {
  return at::ones({2, 8}, at::device(test::cuda_device()).dtype(type));
}

// Squares its input, with `Fast` as its kernel. A verdict is for good, so each test has a path of its own.
template <at::Tensor (*Fast)(const at::Tensor&)>
struct Squaring {
  static at::Tensor of(const at::Tensor& x) { return path.takes(x) ? Fast(x) : x * x; }

  static std::vector<at::Tensor> trial(const at::TensorOptions& options) {
    trials += options.device().is_cuda() ? 1 : 0;
    const at::Tensor x = ops::trial_input({3, 17}, options, 1).requires_grad_();
    return ops::with_gradients(of(x), {x});
  }

  static inline int trials = 0;
  static inline const ops::CudaPath path{"squaring", &trial};
};

template <int Test>
at::Tensor right_square(const at::Tensor& x) {
  return x.square();
}
at::Tensor square_with_wrong_gradient(const at::Tensor& x) { return x * x.detach(); }
at::Tensor square_with_nan(const at::Tensor& x) { return x.square().masked_fill(x == x.max(), NAN); }
at::Tensor square_of_wrong_shape(const at::Tensor& x) { return x.square().flatten(); }
at::Tensor square_that_throws(const at::Tensor&) { throw std::runtime_error("no such kernel image"); }
at::Tensor square_wrong_in_float16(const at::Tensor& x) { return x.square() + (x.scalar_type() == at::kHalf ? 1 : 0); }
at::Tensor square_that_draws(const at::Tensor& x) { return x.square() + 0 * at::rand({1}, x.options()); }
at::Tensor square_by_another_path(const at::Tensor& x) { return Squaring<right_square<3>>::of(x); }
at::Tensor square_without_room_at_first(const at::Tensor& x) {
  static int calls = 0;
  TORCH_CHECK_WITH(OutOfMemoryError, calls++ > 0, "no room");
  return x.square();
}

// A path on one of the project's real kernels.
struct Doubling {
  static at::Tensor of(const at::Tensor& x) {
    if (!path.takes(x)) {
      return x + x;
    }
    at::Tensor y = x.new_empty(x.sizes());
    ops::launch(kernels::ResidualTask{ops::matrix_of(x), {}, ops::matrix_of(x), ops::matrix_of(y)}, x.device());
    return y;
  }

  static std::vector<at::Tensor> trial(const at::TensorOptions& options) {
    return {of(ops::trial_input({3, 17}, options, 1))};
  }

  static inline const ops::CudaPath path{"doubling", &trial};
};

}  // namespace

TEST_CASE("a path is checked once for each type, and only where it could be taken", "[cuda]") {
  using Op = Squaring<right_square<1>>;
  const at::Tensor x = ones_on_gpu();
  CHECK_FALSE(Op::path.takes(x.cpu()));
  CHECK_FALSE(Op::path.takes(ones_on_gpu(at::kDouble)));
  CHECK_FALSE(Op::path.takes(x.narrow(0, 0, 0)));
  {
    const ops::PlainPaths plain;
    CHECK_FALSE(Op::path.takes(x));
  }
  CHECK(Op::trials == 0);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf, at::kFloat, at::kHalf}) {
    CHECK(Op::path.takes(ones_on_gpu(type)));
  }
  CHECK(Op::trials == 3);
}

TEST_CASE("a wrong kernel is turned off, with one warning that names it", "[cuda]") {
  const at::Tensor x = ones_on_gpu();
  const test::ScratchFolder folder;
  log::copy_to_file(folder.write("log", ""));
  kernels::CudaLauncher& launcher = kernels::cuda_launcher(kernels::ResidualTask::kName);
  const auto mend = c10::make_scope_exit([&, real = launcher] { launcher = real; });
  launcher = [real = launcher](const void* given, kernels::CudaStream stream) {
    kernels::ResidualTask task = *static_cast<const kernels::ResidualTask*>(given);
    task.mask.scale = 1.05F;
    real(&task, stream);
  };

  CHECK(Doubling::of(x).eq(2).all().item<bool>());
  const test::LaunchedTasks launched;
  CHECK(Doubling::of(x).eq(2).all().item<bool>());
  CHECK(launched.total() == 0);
  const std::string warnings = folder.read("log");
  CHECK_THAT(warnings, ContainsSubstring("the CUDA kernel 'doubling' is turned off for float32 on cuda:0"));
  CHECK(warnings.find("turned off") == warnings.rfind("turned off"));
}

TEST_CASE("a wrong gradient, a nan, a wrong shape and an exception all fail the self-check", "[cuda]") {
  const at::Tensor x = ones_on_gpu();
  CHECK_FALSE(Squaring<square_with_wrong_gradient>::path.takes(x));
  CHECK_FALSE(Squaring<square_with_nan>::path.takes(x));
  CHECK_FALSE(Squaring<square_of_wrong_shape>::path.takes(x));
  CHECK_FALSE(Squaring<square_that_throws>::path.takes(x));
  CHECK(Squaring<square_wrong_in_float16>::path.takes(x));
  CHECK_FALSE(Squaring<square_wrong_in_float16>::path.takes(ones_on_gpu(at::kHalf)));
}

TEST_CASE("the self-check has gradients in any mode and on any thread, and leaves the mode as it was", "[cuda]") {
  using Op = Squaring<right_square<2>>;
  {
    const at::Tensor x = ones_on_gpu();
    const at::NoGradGuard no_grad;
    CHECK(Op::path.takes(x));
    CHECK_FALSE(at::GradMode::is_enabled());
    CHECK(c10::AutogradState::get_tls_state().get_multithreading_enabled());
  }
  {
    const c10::InferenceMode inference;
    CHECK(Op::path.takes(ones_on_gpu(at::kHalf)));
    CHECK(c10::InferenceMode::is_enabled());
  }
  const auto takes = [x = ones_on_gpu(at::kBFloat16)] { return Op::path.takes(x); };
  std::future<bool> first = std::async(std::launch::async, takes), second = std::async(std::launch::async, takes);
  CHECK((first.get() && second.get()));
  CHECK(Op::trials == 3);
}

TEST_CASE("the self-check can run inside a backward pass", "[cuda]") {
  bool taken = false;
  const at::Tensor x = ones_on_gpu().requires_grad_();
  const at::Tensor y = x * 2;
  y.register_hook([&](const at::Tensor& gradient) { taken = Squaring<right_square<4>>::path.takes(gradient); });
  y.sum().backward();
  CHECK(taken);
  CHECK(x.grad().eq(2).all().item<bool>());
}

TEST_CASE("a path that a trial uses has its own trial", "[cuda]") {
  const at::Tensor x = ones_on_gpu();
  CHECK(Squaring<square_by_another_path>::path.takes(x));
  CHECK(Squaring<right_square<3>>::trials == 1);
}

TEST_CASE("the self-check moves no random generator", "[cuda]") {
  const at::Tensor x = ones_on_gpu();
  at::Generator generator = at::globalContext().defaultGenerator(x.device());
  generator.set_current_seed(1);
  const at::Tensor expected = at::rand({4}, x.options());
  generator.set_current_seed(1);
  CHECK(Squaring<square_that_draws>::path.takes(x));
  CHECK(at::rand({4}, x.options()).equal(expected));
}

TEST_CASE("a lack of memory in the self-check is no verdict", "[cuda]") {
  const at::Tensor x = ones_on_gpu();
  CHECK_THROWS_AS(Squaring<square_without_room_at_first>::path.takes(x), c10::OutOfMemoryError);
  CHECK(Squaring<square_without_room_at_first>::path.takes(x));
}

}  // namespace rtrain
