#include <ATen/TensorOperators.h>
#include <ATen/ops/allclose.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <limits>

#include "ops/batch_norm.h"
#include "ops/both_paths.h"
#include "ops/conv.h"
#include "ops/ctc.h"
#include "ops/log_mel.h"
#include "ops/paths.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

using Catch::Matchers::ContainsSubstring;
using test::check_against_plain;
using test::normal;
using test::relative_error;
using test::result_and_gradients;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

LayoutPtr layout_of(Lengths lengths) { return Layout::make(std::move(lengths), at::kCPU); }

Sequences targets_of(const std::vector<std::vector<int64_t>>& targets) {
  Lengths lengths;
  std::vector<int64_t> labels;
  for (const std::vector<int64_t>& target : targets) {
    lengths.push_back(std::ssize(target));
    labels.insert(labels.end(), target.begin(), target.end());
  }
  return {to_tensor(Array::of(labels)), layout_of(lengths)};
}

at::Tensor summed_ctc(const Sequences& logits, const Sequences& targets, int64_t blank) {
  return ctc_loss(ctc_log_likelihood(logits, targets, blank));
}

// Runs a test's body on the fast path and on the plain one.
template <typename Body>
void on_both_paths(const Body& body) {
  body();
  const PlainPaths plain;
  INFO("on the plain path");
  body();
}

TEST_CASE("the fast image convolution agrees with the plain one") {
  test::seed_torch(1);
  struct Case {
    int64_t features, in, out;
    Window time, feature;
    int64_t pool;
    Activation activation;
  };
  const Case shape = GENERATE(
      Case{11, 1, 5, {3}, {3}, 2, Activation::relu}, Case{20, 32, 16, {3, 2}, {3}, 1, Activation::relu},
      Case{7, 19, 21, {2, 3}, {3}, 3, Activation::identity}, Case{9, 3, 33, {5, 2}, {4, 2}, 4, Activation::relu},
      Case{8, 2, 3, {1, 3}, {1, 3}, 1, Activation::identity},
      Case{6, 9, 2, {3, 2, 3}, {2, 1, 2}, 1, Activation::square});
  const Padding padding = GENERATE(Padding::valid, Padding::same, Padding::tight_same, Padding::causal);
  CAPTURE(shape.features, padding);
  const LayoutPtr layout = layout_of({7, 0, 1, 2, 131, 4});
  ImageConvolution convolution{
      {}, {}, shape.time, shape.feature, shape.activation, {shape.pool, shape.pool, 1, Padding::same}};
  convolution.time.padding = convolution.feature.padding = padding;

  check_against_plain(
      [&](const Tensors& inputs) {
        convolution.filter = inputs[1];
        convolution.bias = inputs[2];
        return convolve_image({inputs[0], layout}, convolution).values;
      },
      {normal({layout->rows(), shape.features, shape.in}),
       normal({shape.out, shape.in, shape.time.size, shape.feature.size}), normal({shape.out})},
      2);
}

TEST_CASE("the fast convolutions over time agree with the plain one") {
  test::seed_torch(1);
  const int64_t channels = GENERATE(3, 19);
  const bool depthwise = GENERATE(true, false);
  const Window window{.size = GENERATE(1, 4, 31), .padding = GENERATE(Padding::valid, Padding::same, Padding::causal)};
  CAPTURE(channels, depthwise, window.size, window.padding);
  const LayoutPtr layout = layout_of({9, 0, 1, 210, 3});

  check_against_plain(
      [&](const Tensors& inputs) {
        return convolve({inputs[0], layout}, {inputs[1], inputs[2], window, depthwise ? channels : 1}).values;
      },
      {normal({layout->rows(), channels}), normal({channels, depthwise ? 1 : channels, window.size}),
       normal({channels})},
      2);
}

TEST_CASE("a convolution that leaves no frames has gradients of zero") {
  test::seed_torch(1);
  const LayoutPtr layout = layout_of(GENERATE(Lengths{2, 0, 1}, Lengths{0, 0}));
  const int64_t groups = GENERATE(1, 4);
  on_both_paths([&] {
    const Tensors all = result_and_gradients(
        [&](const Tensors& inputs) { return convolve({inputs[0], layout}, {inputs[1], {}, {3}, groups}).values; },
        {normal({layout->rows(), 4}), normal({4, 4 / groups, 3})});
    CHECK(all[0].sizes() == at::IntArrayRef{0, 4});
    CHECK_FALSE(all[1].any().item<bool>());
    CHECK_FALSE(all[2].any().item<bool>());
  });
}

TEST_CASE("a NaN passes through convolution, ReLU and pooling, and stays in its sequence") {
  test::seed_torch(1);
  const int64_t channels = GENERATE(1, 16);
  const at::Tensor x = normal({9, 8, channels});
  x[4][5][0] = kNan;
  const Window three{.size = 3, .padding = Padding::same};
  on_both_paths([&] {
    const Sequences y =
        convolve_image({x, layout_of({4, 1, 4})},
                       {normal({3, channels, 3, 3}), {}, three, three, Activation::relu, {2, 2, 1, Padding::same}});
    CHECK(y.values[4].narrow(0, 2, 2).isnan().all().item<bool>());
    CHECK(y.select(0).values.isfinite().all().item<bool>());
    CHECK(y.select(2).values.isfinite().all().item<bool>());
  });
}

TEST_CASE("the fast batch norm agrees with the plain one") {
  test::seed_torch(1);
  const int64_t rows = GENERATE(1, 3, 1001);
  const bool from_batch = GENERATE(true, false);
  const bool swish = GENERATE(true, false);
  CAPTURE(rows, from_batch, swish);
  const Moments running{normal({19}), normal({19}).exp()};
  check_against_plain(
      [&](const Tensors& inputs) {
        return batch_norm(
            inputs[0], {from_batch ? batch_moments(inputs[0]) : running, from_batch, inputs[1], inputs[2], 0.1, swish});
      },
      {normal({rows, 19}) + 2, normal({19}), normal({19})}, 1);
}

TEST_CASE("filler rows change neither batch norm nor its gradients") {
  test::seed_torch(1);
  const at::Tensor real_rows = normal({9, 1}).fill_(1);
  real_rows.narrow(0, 6, 3).zero_();
  const Tensors values{normal({9, 5}), normal({5}), normal({5})};
  const auto of_first_rows = [&](bool filled) {
    return result_and_gradients(
        [&](const Tensors& inputs) {
          const at::Tensor x = filled ? inputs[0] : inputs[0].narrow(0, 0, 6);
          const at::Tensor real = filled ? real_rows : at::Tensor();
          return batch_norm(x, {batch_moments(x, real), true, inputs[1], inputs[2], 0.1, true, real}).narrow(0, 0, 6);
        },
        values);
  };
  const Tensors expected = of_first_rows(false);
  const Tensors actual = of_first_rows(true);
  for (size_t i = 0; i < expected.size(); ++i) {
    CHECK(relative_error(actual[i], expected[i]) <= 2e-5);
  }
}

TEST_CASE("batch moments keep their digits beside a large mean") {
  test::seed_torch(1);
  const at::Tensor x = normal({5000, 3}) + 1e4;
  const Moments expected = batch_moments(x.to(at::kDouble));
  const Moments actual = batch_moments(x);
  CHECK(relative_error(actual.mean, expected.mean) <= 1e-6);
  CHECK(relative_error(actual.variance, expected.variance) <= 1e-4);
}

TEST_CASE("the fast log-mel features agree with the plain ones") {
  test::seed_torch(1);
  const LogMel log_mel(GENERATE(LogMel::Settings{40, 8000, 200, 80, 256, 10},
                                LogMel::Settings{6, 11025, 275, 110, 512, 2}, LogMel::Settings{3, 100, 4, 7, 4, 10}));
  const Sequences audio{normal({4475}), layout_of({200, 0, 3, 3997, 275})};
  audio.values.narrow(0, 1000, 600).zero_();
  const Sequences expected = log_mel(audio.with_values(audio.values.to(at::kDouble)));
  const Sequences actual = log_mel(audio);
  CHECK(actual.layout->lengths() == expected.layout->lengths());
  CHECK(relative_error(actual.values, expected.values) <= 2e-5);

  audio.values[4201] = kNan;
  on_both_paths([&] {
    const Sequences features = log_mel(audio);
    CHECK(features.select(4).values[0].isnan().all().item<bool>());
    CHECK(features.select(3).values.isfinite().all().item<bool>());
  });
}

TEST_CASE("log-mel features of audio shorter than a window have no frames") {
  test::seed_torch(1);
  const LogMel log_mel({5, 8000, 200, 80, 256, 10});
  CHECK(log_mel({normal({30}), layout_of({30, 0})}).values.sizes() == at::IntArrayRef{0, 5});
}

TEST_CASE("the fast CTC agrees with the plain one") {
  test::seed_torch(1);
  const int64_t blank = GENERATE(0, 4);
  const LayoutPtr layout = layout_of({9, 0, 1, 0, 2, 3, 60, 5});
  const Sequences targets = targets_of({{1, 1, 2}, {}, {3}, {2}, {2, 2}, {2, 2}, {1, 2, 3, 3, 3, 1, 2, 1}, {}});
  check_against_plain([&](const Tensors& inputs) { return summed_ctc({inputs[0], layout}, targets, blank); },
                      {3 * normal({layout->rows(), 5})}, 1);
}

TEST_CASE("CTC sums over all alignments, and gives -inf where there is none") {
  test::seed_torch(1);
  const Sequences uniform{normal({7, 3}).zero_(), layout_of({3, 2, 2, 0, 0})};
  const Sequences targets = targets_of({{0}, {1, 1}, {}, {}, {1}});
  CHECK(ctc_frames_needed(std::vector<int64_t>{1, 1, 0, 1, 1, 1}) == 9);
  const auto expected = to_tensor(Array::of(std::vector<float>{6.0F / 27, 0, 1.0F / 9, 1, 0})).log();
  on_both_paths([&] { CHECK(at::allclose(ctc_log_likelihood(uniform, targets, 2), expected)); });
}

TEST_CASE("CTC gives the same likelihoods without a gradient, when it keeps only the last frames") {
  test::seed_torch(1);
  const LayoutPtr layout = layout_of({9, 0, 1, 0, 3, 60, 5});
  const Sequences targets = targets_of({{1, 1, 2}, {}, {3}, {2}, {2, 2, 2}, {1, 2, 3, 3, 3, 1, 2, 1}, {}});
  const at::Tensor logits = 3 * normal({layout->rows(), 5});
  on_both_paths([&] {
    const at::Tensor expected = ctc_log_likelihood({logits.clone().requires_grad_(), layout}, targets, 4).detach();
    CHECK(at::allclose(ctc_log_likelihood({logits, layout}, targets, 4), expected));
  });
}

TEST_CASE("the gradient of CTC keeps its digits over 5,000 frames") {
  test::seed_torch(1);
  const LayoutPtr layout = layout_of({5000});
  const Sequences targets{normal({50}).abs().mul(20).to(at::kLong) % 30, layout_of({50})};
  const test::Operation loss = [&](const Tensors& inputs) { return summed_ctc({inputs[0], layout}, targets, 30); };
  const at::Tensor logits = normal({5000, 31});
  const at::Tensor exact = result_and_gradients(loss, {logits.to(at::kDouble)})[1];
  on_both_paths([&] { CHECK(relative_error(result_and_gradients(loss, {logits})[1], exact) <= 1e-4); });
}

TEST_CASE("CTC takes a batch without frames") {
  test::seed_torch(1);
  const Sequences targets = GENERATE(targets_of({{1}, {}}), targets_of({{}, {}}));
  const Tensors all = result_and_gradients(
      [&](const Tensors& inputs) { return summed_ctc({inputs[0], layout_of({0, 0})}, targets, 0); }, {normal({0, 3})});
  CHECK(all[0].item<float>() == 0);
}

TEST_CASE("a NaN gives a NaN CTC loss, even in a sequence that is too short") {
  test::seed_torch(1);
  const Sequences logits{normal({4, 3}), layout_of({3, 1})};
  logits.values[GENERATE(1, 3)][1] = kNan;
  on_both_paths([&] { CHECK(std::isnan(summed_ctc(logits, targets_of({{0}, {0, 1, 0}}), 2).item<float>())); });
}

TEST_CASE("a CTC target may hold neither the blank nor a label outside the logits") {
  test::seed_torch(1);
  const int64_t label = GENERATE(-1, 2, 3);
  on_both_paths([&] {
    CHECK_THROWS_WITH(summed_ctc({normal({4, 3}), layout_of({4})}, targets_of({{0, label}}), 2),
                      ContainsSubstring("invalid label"));
  });
}

}  // namespace
}  // namespace rtrain::ops
