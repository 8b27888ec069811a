#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/allclose.h>
#include <ATen/ops/cat.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <limits>

#include "base/rng.h"
#include "kernels/batch_norm.h"
#include "kernels/ctc.h"
#include "kernels/depthwise_conv.h"
#include "ops/batch_norm.h"
#include "ops/both_paths.h"
#include "ops/conv.h"
#include "ops/ctc.h"
#include "ops/log_mel.h"
#include "ops/lstm.h"
#include "ops/paths.h"
#include "ops/pool.h"
#include "ops/transfer.h"
#include "support/cuda_device.h"

namespace rtrain::test {
namespace {

using ops::Padding;
using ops::Window;
using CtcTargets = std::vector<std::vector<int64_t>>;

Sequences as_sequences(const at::Tensor& values, const Lengths& lengths) {
  return {values, Layout::make(lengths, values.device())};
}

int64_t total_length(const Lengths& lengths) { return Layout::make(lengths, at::kCPU)->rows(); }

// A copy that starts one element past an aligned address.
at::Tensor shifted_in_memory(const at::Tensor& x) {
  return at::cat({x.new_zeros({1}), x.flatten()}).slice(0, 1).view(x.sizes());
}

at::Tensor likelihoods_of(const at::Tensor& logits, const Lengths& frames, const CtcTargets& targets, int64_t blank) {
  Lengths lengths;
  std::vector<int64_t> labels;
  for (const std::vector<int64_t>& target : targets) {
    lengths.push_back(std::ssize(target));
    labels.insert(labels.end(), target.begin(), target.end());
  }
  return ops::ctc_log_likelihood(as_sequences(logits, frames),
                                 as_sequences(to_device(labels, logits.device()), lengths), blank);
}

std::vector<int64_t> random_target(int64_t length, int64_t first_label, int64_t last_label) {
  Rng rng(length);
  std::vector<int64_t> target(length);
  for (int64_t& label : target) {
    label = rng.between(first_label, last_label);
  }
  return target;
}

void check_ctc_kernels(const Lengths& frames, const CtcTargets& targets, int64_t classes, int64_t blank) {
  seed_torch(1);
  check_cuda_kernels(
      [&](const Tensors& inputs) {
        const at::Tensor likelihoods = likelihoods_of(shifted_in_memory(inputs[0]), frames, targets, blank);
        return likelihoods.masked_fill(likelihoods.isneginf(), 7);
      },
      {normal({total_length(frames), classes}, 3)}, 1, {kernels::CtcForward::kName, kernels::CtcBackward::kName});
}

TEST_CASE("the CUDA kernels of CTC agree with the plain path", "[cuda]") {
  const int64_t classes = GENERATE(5, 17, 1000);
  const int64_t blank = GENERATE_COPY(as<int64_t>{}, 0, classes - 1);
  CAPTURE(classes, blank);
  check_ctc_kernels({9, 0, 1, 0, 2, 3, 3, 16, 5, 1},
                    {{1, 1, 2}, {}, {3}, {2}, {2, 2}, {2, 2}, {1, 1, 1}, {1, 2, 3, 3, 3, 1, 2, 1}, {}, {1, 2}}, classes,
                    blank);
}

TEST_CASE("the CUDA kernels of CTC take only the blank, or 250,000 labels", "[cuda]") {
  check_ctc_kernels({3, 1}, {{}, {}}, 1, 0);
  check_ctc_kernels({4, 1}, {{249'999, 0, 249'999}, {131'072}}, 250'001, 250'000);
}

TEST_CASE("the CUDA kernels of CTC take targets around a warp's width", "[cuda]") {
  const int64_t length = GENERATE(31, 32, 33);
  check_ctc_kernels({50, 2}, {random_target(length, 0, 5), {4}}, 7, 6);
}

// The gradient in float32 on the device, against that in float64.
void check_long_ctc(int64_t frames, int64_t length, int64_t classes) {
  const at::Device device = cuda_device();
  seed_torch(1);
  const Operation operation = [&](const Tensors& inputs) {
    return likelihoods_of(inputs[0], {frames}, {random_target(length, 1, classes - 1)}, 0);
  };
  const at::Tensor logits = normal({frames, classes});
  const Tensors exact = result_and_gradients(operation, {logits.to(at::kDouble)});
  const Tensors found = result_and_gradients(operation, {logits.to(device)});
  CHECK(relative_error(found[0].cpu(), exact[0]) <= 1e-6);
  CHECK(relative_error(found[1].cpu(), exact[1]) <= 1e-4);
}

TEST_CASE("the CUDA kernels of CTC keep the gradient's digits over 5,000 frames", "[cuda]") {
  check_long_ctc(5000, 50, 31);
}

TEST_CASE("the CUDA kernels of CTC walk a target that is longer than a block is wide", "[cuda]") {
  check_long_ctc(600, 512, 40);
  check_long_ctc(600, 530, 40);
  check_ctc_kernels({3}, {random_target(512, 0, 5)}, 7, 6);
}

TEST_CASE("CTC on a GPU tells sequences without an alignment from those with a nan", "[cuda]") {
  const at::Device device = cuda_device();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const at::Tensor logits = normal({17, 3}).zero_();
  // The third sequence needs the label that is ruled out, and the fourth does not.
  logits.slice(0, 8, 12).select(1, 0).fill_(-kInfinity);
  logits[12][1] = std::numeric_limits<float>::quiet_NaN();
  logits[14][1] = kInfinity;
  logits[16].fill_(-kInfinity);
  const at::Tensor leaf = logits.to(device).requires_grad_(GENERATE(true, false));
  const at::Tensor found =
      likelihoods_of(leaf, {3, 5, 2, 2, 1, 2, 2}, {{0, 0, 0}, {0, 0, 0}, {0}, {1}, {0, 1}, {}, {0}}, 2);

  const std::vector<float> expected{-kInfinity, std::log(1.0F / 243), -kInfinity, std::log(3.0F / 4), NAN, NAN, NAN};
  CHECK(at::allclose(found.detach().cpu(), to_tensor(Array::of(expected)), 1e-5, 0, /*equal_nan=*/true));
  if (leaf.requires_grad()) {
    ops::ctc_loss(found).backward();
    const at::Tensor gradient = leaf.grad().cpu();
    CHECK_FALSE(gradient.slice(0, 0, 3).any().item<bool>());
    CHECK_FALSE(gradient.slice(0, 8, 10).any().item<bool>());
    CHECK(gradient.slice(0, 0, 12).isfinite().all().item<bool>());
    CHECK(gradient.slice(0, 12).isnan().all().item<bool>());
  }
}

TEST_CASE("the CUDA kernels of the depthwise convolution agree with the plain path", "[cuda]") {
  struct Case {
    int64_t channels, taps;
    Padding padding;
    bool gated;
    Lengths lengths;
  };
  const Case shape =
      GENERATE(Case{1, 1, Padding::same, true, {0, 1, 0, 130, 0}}, Case{17, 32, Padding::same, true, {9, 0, 1, 140, 3}},
               Case{17, 4, Padding::valid, false, {9, 0, 3, 4, 125}}, Case{40, 31, Padding::tight_same, true, {128}},
               Case{8, 70, Padding::same, false, {100, 1, 20}}, Case{3, 33, Padding::valid, true, {40, 32, 33}},
               Case{5, 3, Padding::valid, true, {2, 0, 1}}, Case{1000, 3, Padding::same, true, {1, 2}},
               Case{9, 35, Padding::causal, true, {130, 0, 1, 40}});
  CAPTURE(shape.channels, shape.taps, shape.lengths);
  seed_torch(1);
  const Window window{.size = shape.taps, .padding = shape.padding};
  check_cuda_kernels(
      [&](const Tensors& inputs) {
        const at::Tensor x = shape.channels == 8 ? shifted_in_memory(inputs[0]) : inputs[0];
        return ops::convolve(as_sequences(x, shape.lengths),
                             {inputs[1], inputs[2], window, shape.channels, shape.gated})
            .values;
      },
      {normal({total_length(shape.lengths), (shape.gated ? 2 : 1) * shape.channels}),
       normal({shape.channels, 1, shape.taps}), shape.taps == 4 ? at::Tensor() : normal({shape.channels})},
      1, {kernels::DepthwiseForward::kName, kernels::DepthwiseBackward::kName});
}

TEST_CASE("a nan stays in its sequence in a depthwise convolution on a GPU", "[cuda]") {
  const at::Device device = cuda_device();
  const at::Tensor x = normal({9, 8});
  x[4].fill_(NAN);
  const Window window{.size = GENERATE(3, 4, 31), .padding = Padding::same};
  const Sequences y = ops::convolve(as_sequences(x.to(device), {4, 1, 4}),
                                    {normal({4, 1, window.size}).to(device), {}, window, 4, /*gated=*/true});
  CHECK(y.values.cpu().isnan().equal(x.isnan().slice(1, 0, 4)));
}

TEST_CASE("the CUDA kernels of batch norm agree with the plain path", "[cuda]") {
  enum class Moments { running, of_batch, of_real_rows };
  struct Case {
    int64_t rows, width;
    bool swish;
  };
  const Case shape = GENERATE(Case{1100, 1, true}, Case{1, 17, true}, Case{70, 17, false}, Case{37, 1000, true});
  const Moments moments = GENERATE(Moments::running, Moments::of_batch, Moments::of_real_rows);
  CAPTURE(shape.rows, shape.width, moments);
  seed_torch(1);
  const ops::Moments running{normal({shape.width}), normal({shape.width}).exp()};
  const at::Tensor real_rows = normal({shape.rows, 1}).fill_(1);
  real_rows.slice(0, 1 + shape.rows / 2).zero_();
  check_cuda_kernels(
      [&](const Tensors& inputs) {
        const at::Device device = inputs[0].device();
        const at::Tensor real = moments == Moments::of_real_rows ? real_rows.to(device) : at::Tensor();
        const ops::Moments used = moments == Moments::running
                                      ? ops::Moments{running.mean.to(device), running.variance.to(device)}
                                      : ops::batch_moments(inputs[0], real);
        return ops::batch_norm(inputs[0],
                               {used, moments != Moments::running, inputs[1], inputs[2], 0.1, shape.swish, real});
      },
      {normal({shape.rows, shape.width}) + 2, normal({shape.width}), normal({shape.width})}, 1,
      {kernels::BatchNormForward::kName, kernels::BatchNormBackward::kName});
}

TEST_CASE("batch moments on a GPU keep their digits beside a large mean, and pass over fillers", "[cuda]") {
  const at::Device device = cuda_device();
  seed_torch(1);
  // More parts than the second kernel takes at once.
  constexpr int64_t kRealRows = 40'000;
  const at::Tensor x = normal({kRealRows + 100, 3}) + 1e4;
  const at::Tensor real_rows = x.new_ones({x.size(0), 1});
  real_rows.slice(0, kRealRows).zero_();
  x.slice(0, kRealRows).fill_(NAN);
  const ops::Moments expected = ops::batch_moments(x.slice(0, 0, kRealRows).to(at::kDouble));
  const ops::Moments found = ops::batch_moments(x.to(device), real_rows.to(device));
  CHECK(relative_error(found.mean.cpu(), expected.mean) <= 1e-6);
  CHECK(relative_error(found.variance.cpu(), expected.variance) <= 1e-4);
}

TEST_CASE("log-mel features on a GPU upload their filters once, and transform few numbers of frames", "[cuda]") {
  const at::Device device = cuda_device();
  seed_torch(1);
  const ops::LogMel log_mel({6, 100, 4, 2, 4, 10});
  const at::Tensor samples = normal({300});
  const at::Tensor on_device = samples.to(device);
  CHECK(relative_error(log_mel(as_sequences(on_device, {200, 0, 100})).values.cpu(),
                       log_mel(as_sequences(samples, {200, 0, 100})).values) <= 1e-4);

  const Sequences audio = as_sequences(on_device, {300});
  const DeviceLog log;
  CHECK(log_mel(audio).values.size(0) == 149);
  if (on_stand_in()) {
    // Only the frames' starts, which are as many as for the 148 frames above.
    CHECK(log.lines("copy").size() == 1);
    CHECK(audio.layout->index(ops::index_name("frame starts", {.size = 4, .stride = 2}), nullptr).numel() == 152);
  }
}

TEST_CASE("the front end, subsampling, pooling, the LSTM and CTC never wait for a GPU", "[cuda]") {
  const at::Device device = cuda_device();
  seed_torch(1);
  const auto weight = [&](at::IntArrayRef sizes) { return normal(sizes, 0.3).to(device).requires_grad_(); };
  const at::Tensor samples = normal({200}).to(device);
  const at::Tensor filter = weight({2, 1, 3, 3});
  const ops::LstmWeights lstm{{.weight = weight({6, 16})}, {.weight = weight({4, 16})}};
  const ops::LogMel log_mel({6, 100, 4, 2, 4, 10});
  const Window three{.size = 3, .padding = Padding::same};
  const Window two{.size = 2, .stride = 2, .padding = Padding::same};
  const auto step = [&] {
    Sequences x = log_mel(as_sequences(samples, {120, 80}));
    x = ops::convolve_image(x.with_values(x.values.unsqueeze(2)),
                            {filter, {}, three, three, ops::Activation::relu, two});
    x = ops::average_pool(ops::max_pool(x.with_values(x.values.flatten(1)), two), two);
    const at::Tensor logits = ops::lstm(x, lstm, -1);
    ops::ctc_loss(likelihoods_of(logits, x.layout->lengths(), {{0, 0, 1}, {2}}, 3)).backward();
  };
  // The self-checks do wait.
  step();
  const DeviceLog log;
  step();
  const std::vector<std::string> waits = log.lines("wait");
  CAPTURE(waits);
  CHECK(waits.empty());
  CHECK(filter.grad().cpu().abs().sum().item<float>() > 0);
}

}  // namespace
}  // namespace rtrain::test
