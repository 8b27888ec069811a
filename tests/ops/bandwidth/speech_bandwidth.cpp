#include <catch2/catch_test_macros.hpp>

#include "kernels/batch_norm.h"
#include "kernels/ctc.h"
#include "kernels/depthwise_conv.h"
#include "kernels/transducer.h"
#include "ops/bandwidth/bandwidth.h"
#include "ops/batch_norm.h"
#include "ops/conv.h"
#include "ops/ctc.h"
#include "ops/joint.h"
#include "ops/transfer.h"

namespace rtrain::test {
namespace {

// Utterances of 10 seconds at 25 frames a second.
LayoutPtr utterance_layout(const Bandwidth& bench) {
  return Layout::make(Lengths(bench.size(256, 2), bench.size(250, 9)), bench.device());
}

TEST_CASE("CTC, 64,000 frames x 5,001 labels", "[cuda][bandwidth]") {
  const Bandwidth bench;
  const LayoutPtr frames = utterance_layout(bench);
  const LayoutPtr lengths = frames->with_lengths(Lengths(frames->size(), bench.size(40, 3)));
  const int64_t blank = bench.size(5000, 10);
  std::vector<int64_t> labels(lengths->rows());
  for (int64_t i = 0; i < lengths->rows(); ++i) {
    labels[i] = i * i % blank;
  }
  const Sequences targets{to_device(labels, bench.device()), lengths};
  const at::Tensor logits = bench.random({frames->rows(), blank + 1}).requires_grad_();
  bench.measure({{kernels::CtcForward::kName, 2 * logits.numel()}, {kernels::CtcBackward::kName, 4 * logits.numel()}},
                [&] { Bandwidth::backward(ops::ctc_log_likelihood({logits, frames}, targets, blank), {logits}); });
}

TEST_CASE("a transducer's joint, 20,500 pairs x 5,001 labels", "[cuda][bandwidth]") {
  const Bandwidth bench;
  const LayoutPtr frames = Layout::make({bench.size(500, 3)}, bench.device());
  const int64_t labels = bench.size(40, 2), blank = bench.size(5000, 10);
  const ops::Bands bands = ops::Bands::whole(frames, frames->with_lengths({labels}), false);
  const ops::JointInputs sides{bench.random({frames->rows(), 8}), bench.random({labels + 1, 8}),
                               to_device(std::vector<int64_t>(labels, 1), bench.device()), blank};
  const at::Tensor weight = bench.random({8, blank + 1}).requires_grad_();
  const int64_t logits = bands.pairs->rows() * (blank + 1);
  bench.measure({{kernels::PairScoresTask::kName, 2 * logits}, {kernels::PairGradientTask::kName, 4 * logits}}, [&] {
    Bandwidth::backward(ops::joint_scores(sides, ops::Activation::tanh, weight, {}, bands), {weight});
  });
}

TEST_CASE("GLU and depthwise convolution of 32 taps, 64,000 x 512", "[cuda][bandwidth]") {
  const Bandwidth bench;
  const LayoutPtr frames = utterance_layout(bench);
  const int64_t channels = bench.size(512, 8);
  const at::Tensor x = bench.random({frames->rows(), 2 * channels}).requires_grad_();
  const at::Tensor filter = bench.random({channels, 1, 32}, at::kFloat).requires_grad_();
  const at::Tensor bias = bench.random({channels}, at::kFloat).requires_grad_();
  const ops::TimeConvolution convolution{filter, bias, {.size = 32, .padding = ops::Padding::same}, channels, true};
  const int64_t outputs = frames->rows() * channels;
  bench.measure({{kernels::DepthwiseForward::kName, 6 * outputs}, {kernels::DepthwiseBackward::kName, 10 * outputs}},
                [&] { Bandwidth::backward(ops::convolve({x, frames}, convolution).values, {x, filter, bias}); });
}

TEST_CASE("batch norm and swish, 64,000 x 512", "[cuda][bandwidth]") {
  const Bandwidth bench;
  const at::Tensor x = bench.random({bench.size(64000, 9), bench.size(512, 8)}).requires_grad_();
  const at::Tensor gamma = bench.random({x.size(1)}, at::kFloat).requires_grad_();
  const at::Tensor beta = bench.random({x.size(1)}, at::kFloat).requires_grad_();
  bench.measure({{kernels::BatchMoments::kName, 2 * x.numel()},
                 {kernels::BatchNormForward::kName, 4 * x.numel()},
                 {kernels::BatchNormBackward::kName, 10 * x.numel()}},
                [&] {
                  const ops::BatchNorm norm{ops::batch_moments(x), true, gamma, beta, 1e-3, true};
                  Bandwidth::backward(ops::batch_norm(x, norm), {x, gamma, beta});
                });
}

}  // namespace
}  // namespace rtrain::test
