#include <ATen/TensorOperators.h>
#include <ATen/ops/equal.h>
#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>

#include "ops/paths.h"
#include "ops/transfer.h"
#include "support/network.h"

namespace rtrain {
namespace {

using Catch::Matchers::ContainsSubstring;

Sequences one_feature(std::vector<float> values, Lengths lengths) {
  return {to_tensor(Array::of(std::move(values))).unsqueeze(1), Layout::make(std::move(lengths), at::kCPU)};
}

Context training(int64_t step = 0) {
  Context context;
  context.training = true;
  context.global_step = step;
  return context;
}

Results run_in(const test::TestNetwork& net, bool with_losses, const NamedSequences& data, Context& context) {
  return net->run(net->plan(with_losses, {"out"}), data, context);
}

// The number of separate stretches of `true`, and their total length, in a boolean vector.
struct Stretches {
  int64_t count, total;

  explicit Stretches(const at::Tensor& mask)
      : count((mask.slice(0, 1) > mask.slice(0, 0, -1)).sum().item<int64_t>() + mask[0].item<int64_t>()),
        total(mask.sum().item<int64_t>()) {}
};

TEST_CASE("before behavior version 24 the padding of a strided convolution depends on the length") {
  const auto first_tap = [](int version) {
    const test::TestNetwork net(
        fmt::format("behavior_version: {}\nnetwork:\n  out: {{class: conv, from: data, out_dim: 1, filter_size: 3, "
                    "strides: 2, padding: same, with_bias: false}}",
                    version),
        {{"data", test::dense(1)}});
    net.parameter("out.filter").detach().zero_()[0][0][0] = 1;
    return net.run(one_feature({1, 2, 3, 4, 5, 6, 7}, {4, 3}));
  };
  CHECK_THAT(first_tap(24), test::CloseTo(one_feature({0, 2, 0, 6}, {2, 2})));
  CHECK_THAT(first_tap(23), test::CloseTo(one_feature({1, 3, 0, 6}, {2, 2})));
}

TEST_CASE("before behavior version 24 a wide stride skips frames at the start, and averages leave out padding") {
  const test::TestNetwork net(R"(
behavior_version: 23
network:
  skipping: {class: pool, from: data, mode: max, pool_size: 1, strides: 2, padding: same}
  average: {class: pool, from: data, mode: avg, pool_size: 2, padding: same}
)",
                              {{"data", test::dense(1)}});
  const NamedSequences data{{"data", one_feature({1, 2, 3, 4, 5, 6, 7}, {4, 3})}};
  CHECK_THAT(net.run(data, "skipping"), test::CloseTo(one_feature({2, 4, 5, 7}, {2, 2})));
  CHECK_THAT(net.run(data, "average"), test::CloseTo(one_feature({1.5, 3.5, 5.5, 7}, {2, 2})));
}

TEST_CASE("pooling ignores padding, but an even average divides by the pool's size") {
  const auto pooled = [](const std::string& options) {
    return test::network("out: {class: pool, from: data, padding: same, " + options + "}", {{"data", test::dense(1)}})
        .run(one_feature({-2, -4, -6, -8}, {3, 0, 1}));
  };
  CHECK_THAT(pooled("mode: max, pool_size: 2"), test::CloseTo(one_feature({-2, -6, -8}, {2, 0, 1})));
  CHECK_THAT(pooled("mode: avg, pool_size: 2"), test::CloseTo(one_feature({-3, -3, -4}, {2, 0, 1})));
  CHECK_THAT(pooled("mode: avg, pool_size: 3, strides: 1"), test::CloseTo(one_feature({-3, -4, -5, -8}, {3, 0, 1})));
}

TEST_CASE("batch norm leaves its running statistics to the engine") {
  const auto net = test::network("out: {class: batch_norm, from: data, affine: false, eps: 0, momentum: 0.25}",
                                 {{"data", test::dense(1)}});
  const at::Tensor before = net.parameter("out.running_mean").clone();
  Context context = training();
  const Results results = run_in(net, false, {{"data", one_feature({1, 5, 5, 1}, {3, 1})}}, context);

  CHECK_THAT(results.values.at("out"), test::CloseTo(one_feature({-1, 1, 1, -1}, {3, 1})));
  CHECK(at::equal(net.parameter("out.running_mean"), before));
  REQUIRE(context.buffer_updates.size() == 2);
  CHECK(context.buffer_updates[0].buffer.is_same(net.parameter("out.running_mean")));
  CHECK(context.buffer_updates[0].target.item<float>() == 3);
  CHECK(context.buffer_updates[1].target.item<float>() == 4);
  CHECK(context.buffer_updates[1].momentum == 0.25);

  Context without_frames = training();
  run_in(net, false, {{"data", test::random_sequences({.lengths = {0}, .dim = 1})}}, without_frames);
  CHECK(without_frames.buffer_updates.empty());
}

TEST_CASE("specaugment draws more masks as training goes on") {
  const auto net = test::network(
      "out: {class: specaugment, from: data, max_consecutive_spatial_dims: 1, max_consecutive_feature_dims: 1, "
      "num_spatial_mask_factor: 10, steps: [1, 10, 20]}",
      {{"data", test::dense(9)}});
  const Sequences x = test::random_sequences({.lengths = Lengths(200, 35), .dim = 9});
  const auto [step, least, most_frames, most_features] =
      GENERATE(table<int64_t, int64_t, int64_t, int64_t>({{0, 0, 0, 0}, {9, 0, 3, 2}, {10, 1, 6, 3}, {20, 2, 12, 5}}));
  const Sequences y = net.run({{"data", x}}, "out", training(step));

  const at::Tensor zero = (y.values == 0).view({200, 35, 9});
  const at::Tensor frames = zero.all(2).sum(1);
  const at::Tensor features = zero.all(1).sum(1);
  CHECK(frames.min().item<int64_t>() == least);
  CHECK(frames.max().item<int64_t>() == most_frames);
  CHECK(features.min().item<int64_t>() == least);
  CHECK(features.max().item<int64_t>() == most_features);
  CHECK(at::equal(y.values, x.values.masked_fill((zero.all(2, true) | zero.all(1, true)).view({-1, 9}), 0)));
  CHECK_THAT(net.run(x), test::CloseTo(x));
}

TEST_CASE("a specaugment mask is 1 to the maximum wide, and a maximum of 0 turns an axis off") {
  // With only the second of the steps reached, there are one or two time masks.
  const auto net = test::network(
      "out: {class: specaugment, from: data, max_consecutive_spatial_dims: 4, max_consecutive_feature_dims: 0, "
      "num_spatial_mask_factor: 1000, steps: [9, 0, 9]}");
  Lengths lengths(200, 300);
  lengths.insert(lengths.end(), {0, 1});
  const Sequences y = net.run({{"data", test::random_sequences({.lengths = lengths})}}, "out", training());

  CHECK(at::equal((y.values == 0).any(1), (y.values == 0).all(1)));
  std::set<int64_t> widths_of_two;
  for (int64_t i = 0; i < 200; ++i) {
    const Stretches masked((y.select(i).values == 0).all(1));
    if (masked.count == 2) {
      widths_of_two.insert(masked.total);
    }
  }
  CHECK(widths_of_two == std::set<int64_t>{2, 3, 4, 5, 6, 7, 8});
  CHECK_FALSE(y.select(201).values.any().item<bool>());
}

TEST_CASE("a sequence too short for its CTC target is named, adds 0, and its labels are counted apart") {
  const test::TestNetwork net(
      "network: {out: {class: linear, from: data, out_dim: 2}}\n"
      "losses: {ctc: {class: ctc, from: out, target: classes}}",
      {{"data", test::dense(3)}, {"classes", test::labels(1)}});
  const NamedSequences batch{{"data", test::random_sequences({.lengths = {3, 2}})},
                             {"classes", test::random_labels({2, 2}, 1)}};
  Context context;
  const LossValue loss = run_in(net, true, batch, context).losses.at(0);

  CHECK_THAT(loss.sum, test::CloseTo(net.losses(test::select(batch, 0)).at(0).sum));
  CHECK(loss.count == 4);
  CHECK(loss.too_short.item<float>() == 2);
  const auto& [numbers, make] = context.late_notices.at(0);
  const std::vector<Context::Notice> notices =
      make({numbers.data_ptr<float>(), numbers.data_ptr<float>() + numbers.numel()});
  REQUIRE(notices.size() == 1);
  CHECK(notices[0].sequence == 1);
  CHECK_THAT(notices[0].message, ContainsSubstring("2 frames, 3 needed"));
}

const char* const kConformer = R"(
features: {class: log_mel, from: data, out_dim: 13, sampling_rate: 400}
out:
  class: conformer_encoder
  from: features
  out_dim: 8
  num_layers: 2
  conv_kernel_size: 4
  input_dropout: 0
  dropout: 0
  att_dropout: 0
  input_layer:
    class: conformer_conv_subsample
    out_dims: [16, 3]
    filter_sizes: [[3, 3], [3, 3]]
    strides: [[1, 1], [2, 1]]
    pool_sizes: [[2, 2]]
)";

TEST_CASE("a Conformer gives the same on every path, and its last layer is its output") {
  const auto net = test::network(kConformer, {{"data", test::dense(1)}});
  const NamedSequences audio{{"data", test::random_sequences({.lengths = {200, 0, 10, 9, 77}, .dim = 1})}};
  const Sequences fast = net.run(audio, "out", training());
  CHECK(fast.layout->lengths() == Lengths{12, 0, 1, 0, 5});
  CHECK_THAT(net.run(audio, "out.layers.1", training()), test::CloseTo(fast));

  Context in_bfloat16 = training();
  in_bfloat16.compute_type = at::kBFloat16;
  const auto check_bfloat16 = [&] { CHECK_THAT(net.run(audio, "out", in_bfloat16), test::CloseTo(fast, 0.15)); };
  check_bfloat16();
  const ops::PlainPaths plain;
  check_bfloat16();
  CHECK_THAT(net.run(audio, "out", training()), test::CloseTo(fast, 1e-4));
}

TEST_CASE("a Conformer takes a batch without frames") {
  const auto net = test::network(kConformer, {{"data", test::dense(1)}});
  const NamedSequences audio{{"data", test::random_sequences({.lengths = {3, 0}, .dim = 1})}};
  CHECK(net.run(audio, "out", training()).values.sizes() == at::IntArrayRef{0, 8});
}

TEST_CASE("the conv_norm of a Conformer's layer wins over that of its encoder") {
  const auto net = test::network(
      "out: {class: conformer_encoder, from: data, out_dim: 8, num_layers: 1, "
      "conv_norm: {class: batch_norm, momentum: 0.2}, encoder_layer: {conv_norm: layer_norm}}");
  CHECK(net.parameter("out.layers.0.conv_block.norm.scale").numel() == 8);
}

TEST_CASE("mistakes in speech nodes are refused with their cause") {
  const auto [node, cause] = GENERATE(table<std::string, std::string>({
      {"class: conv, out_dim: 4, filter_size: 3, padding: same, groups: 3", "use a divisor of both"},
      {"class: log_mel, out_dim: 4", "samples of one channel"},
      {"class: log_mel, out_dim: 4, window_len: 25", "25 seconds are 400000 samples"},
      {"class: log_mel, out_dim: 4, n_fft: 256", "the window's 400 samples"},
      {"class: specaugment, steps: [0, 1]", "three global steps"},
      {"class: conformer_conv_subsample, out_dims: [2, 2], filter_sizes: [[3, 3]]", "for each stage"},
      {"class: conformer_conv_subsample, out_dims: [2], filter_sizes: [[3, 3, 3]]", "[time, feature]"},
      {"class: conformer_conv_subsample, out_dims: [2], filter_sizes: [[3, 4]], padding: valid", "too few"},
      {"class: conformer_encoder, num_layers: 1, out_dim: 8, input_projection: false", "3 features"},
      {"class: conformer_encoder, num_layers: 1, out_dim: 8, encoder_layer: {self_att: {learnable_pos_emb_clipping: "
       "4}}",
       "no effect without learnable_pos_emb"},
      {"class: specaugment, steps: [1, 2, 3], global_train_step_dependent: false", "no effect with"},
  }));
  CHECK_THROWS_WITH(test::network("out: {from: data, " + node + "}"), ContainsSubstring(cause));
}

}  // namespace
}  // namespace rtrain
