#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>
#include <string>
#include <vector>

#include "nn/classes.h"
#include "nn/layers/functions.h"
#include "support/network.h"

// What must hold for every class of node and loss.
namespace rtrain {
namespace {

using test::CloseTo;

constexpr int64_t kDim = 6;
constexpr int64_t kLabels = 5;

// Beside the data keys data, classes (as long as data) and source (of other lengths).
constexpr const char* kHelpers = R"(
network:
  hidden:   {class: linear, from: data, out_dim: 6}
  positive: {class: sigmoid, from: hidden}
  mask:     {class: compare, from: [classes, 2], kind: less}
  framed:   {class: pad, from: hidden, padding: [0, 1], value: 0.5}
  total:    {class: reduce, from: hidden, mode: sum, axis: time}
  samples:  {class: gather, from: hidden, indices: 0, axis: feature}
  chosen:   {class: masked_select, from: positive, mask: mask}
  pieces:   {class: chunk, from: hidden, chunk_size: 4, chunk_step: 3}
  read:     {class: lstm, from: pieces, out_dim: 2}
  read_all: {class: lstm, from: hidden, out_dim: 2}
  memory:   {class: transformer_encoder, from: source, model_dim: 4, num_heads: 2, num_layers: 1}
  previous: {class: pad, from: source, padding: [1, 0]}
  history:  {class: embedding, from: previous, out_dim: 6}
  joint:    {class: joint, from: [hidden, history], out_dim: 6}
  teacher:  {class: softmax, from: data}
)";

struct Example {
  std::string class_name;
  std::string options;
};

std::vector<Example> node_examples() {
  const std::string small = "model_dim: 8, num_heads: 2, num_layers: 2";
  const std::string conformer = "from: hidden, out_dim: 8, num_heads: 2, num_layers: 1, conv_kernel_size: 4";
  const std::string subsample = "out_dims: [2, 3], filter_sizes: [[3, 3], [2, 3]], strides: [[1, 1], [2, 1]]";
  std::vector<Example> examples = {
      {"linear", "from: hidden, out_dim: 7"},
      {"linear", "from: total, out_dim: 1, with_bias: false"},
      {"embedding", "from: classes, out_dim: 3"},
      {"layer_norm", "from: hidden"},
      {"rms_norm", "from: total, with_bias: true"},
      {"dropout", "from: hidden, drop_prob: 0.5"},
      {"dropout", "from: samples, drop_prob: 0.5"},
      {"gelu", "from: samples"},
      {"identity", "from: mask"},
      {"lstm", "from: hidden, out_dim: 5"},
      {"lstm", "from: hidden, out_dim: 3, direction: -1, with_bias: false"},
      {"concat", "from: [total, hidden, samples, data]"},
      {"combine", "from: [2, total, hidden, samples, mask], kind: sub"},
      {"combine", "from: [pieces, total], kind: mul"},
      {"compare", "from: [classes, 3], kind: greater_equal"},
      {"where", "cond: mask, from: [total, -1]"},
      {"pad", "from: classes, padding: [2, 1], value: 4"},
      {"pad", "from: hidden, min_length: 4"},
      {"append", "from: [hidden, framed, data]"},
      {"append", "from: [source, classes]"},
      {"instance_norm", "from: hidden, eps: 0.1"},
      {"conv", "from: hidden, out_dim: 4, filter_size: 2, padding: same, weight_norm: true"},
      {"log_mel",
       "from: samples, out_dim: 2, sampling_rate: 400, window_len: 0.02, step_len: 0.005, centered: true, mel_scale: "
       "slaney"},
      {"gather", "from: framed, indices: 3, clip_to_valid: true"},
      {"gather", "from: framed, indices: source, clip_to_valid: true"},
      {"gather", "from: hidden, indices: classes, axis: feature"},
      {"masked_select", "from: hidden, mask: mask"},
      {"masked_scatter", "from: chosen, mask: mask"},
      {"masked_scatter", "from: chosen, mask: mask, backup: total"},
      {"chunk", "from: hidden, chunk_size: 3, chunk_step: 1"},
      {"unchunk", "from: read, chunking_layer: pieces"},
      {"transformer_encoder", "from: classes, embed_dim: 4, " + small},
      {"transformer_encoder",
       "from: hidden, input_embedding: linear, layer: {self_att: rel_pos_self_attention}, " + small},
      {"transformer_encoder", "from: pieces, input_embedding: null, model_dim: 6, num_heads: 3, num_layers: 1"},
      {"transformer_decoder", "from: classes, encoder: memory, " + small},
      {"transformer_decoder",
       "from: classes, norm: rms_norm, ff: feed_forward_gated, ff_dim: 5, pos_enc: null, share_embedding: false, "
       "layer: {self_att: rotary_pos_causal_self_attention}, " +
           small},
      {"transformer_encoder",
       "from: classes, norm_first: false, pos_enc: {class: learned_positional_encoding, max_length: 20}, "
       "layer: {self_att: {head_dim: 3, relative_bias: {num_buckets: 8}, window: {left: 2, chunk_size: 3}}}, " +
           small},
      {"transformer_decoder",
       "from: classes, encoder: memory, layer: {self_att: {num_kv_heads: 1, head_dim: 8, qk_norm: rms_norm}, "
       "cross_att: {num_kv_heads: 1, separate_qkv: true}}, " +
           small},
      {"attention", "from: [hidden, data, positive], num_heads: 2, causal: true, relative_bias: {}, att_dropout: 0.1"},
      {"attention", "from: [memory, read_all, read_all], num_heads: 2, num_kv_heads: 1"},
      {"attention", "from: [pieces, framed, framed], num_heads: 3, scale: 1"},
      {"rotary", "from: hidden, num_heads: 1, pairing: halves, fraction: 0.7"},
      {"batch_norm", "from: hidden"},
      {"conv", "from: hidden, out_dim: 4, filter_size: 4, strides: 2, padding: same"},
      {"conv", "from: hidden, out_dim: 4, filter_size: 3, dilation_rate: 2, groups: 2, padding: valid"},
      {"pool", "from: hidden, mode: max, pool_size: 3, padding: same"},
      {"conv", "from: hidden, out_dim: 6, filter_size: 3, groups: 6, padding: causal"},
      {"pool", "from: hidden, mode: avg, pool_size: 2, padding: causal"},
      {"pool", "from: hidden, mode: avg, pool_size: 2"},
      {"log_mel", "from: samples, out_dim: 2, sampling_rate: 400, window_len: 0.02, step_len: 0.005"},
      {"specaugment", "from: hidden"},
      {"conformer_conv_subsample", "from: hidden, pool_sizes: [[2, 2]], " + subsample},
      {"conformer_encoder", conformer},
      {"conformer_encoder",
       conformer + ", pos_enc: sinusoidal_positional_encoding, input_layer: {class: conformer_conv_subsample, " +
           subsample + "}, encoder_layer: {self_att: {learnable_pos_emb: true, learnable_pos_emb_clipping: 2}}"},
  };
  for (const std::string& function : Function::names()) {
    examples.push_back({function, "from: positive"});
  }
  for (const std::string mode : {"sum", "mean", "max", "min", "logsumexp", "argmax"}) {
    examples.push_back({"reduce", "from: framed, axis: time, mode: " + mode});
    examples.push_back({"reduce", "from: hidden, axis: feature, mode: " + mode});
  }
  return examples;
}

std::vector<Example> loss_examples() {
  return {{"cross_entropy", "from: hidden, target: classes, label_smoothing: 0.1"},
          {"cross_entropy", "from: positive, target: classes"},
          {"frame_error", "from: hidden, target: classes"},
          {"mse", "from: hidden, target: data"},
          {"ctc", "from: hidden, target: source"},
          {"cross_entropy", "from: hidden, target: teacher"},
          {"kl_divergence", "from: hidden, target: data, target_type: logits, temperature: 2"},
          {"value", "from: positive"},
          {"transducer", "from: joint, target: source"},
          {"transducer", "from: joint, target: source, topology: monotonic, prune_range: 30"}};
}

test::TestNetwork build(const Example& example, bool as_loss) {
  return {fmt::format("{}{}  out: {{class: {}, {}}}", kHelpers, as_loss ? "losses:\n" : "", example.class_name,
                      example.options),
          {{"data", test::dense(kDim)}, {"classes", test::labels(kLabels)}, {"source", test::labels(kLabels)}}};
}

// Lengths 0 and 1 are among others, in a random order.
Lengths random_lengths(Rng& rng) {
  Lengths lengths = {0, 1, rng.between(2, 5), rng.between(6, 20), rng.between(0, 20)};
  for (int64_t i = std::ssize(lengths) - 1; i > 0; --i) {
    std::swap(lengths[i], lengths[rng.between(0, i)]);
  }
  return lengths;
}

NamedSequences batch_of(const Lengths& lengths, const Lengths& source_lengths, uint64_t seed) {
  return {{"data", test::random_sequences({.lengths = lengths, .dim = kDim, .seed = seed})},
          {"classes", test::random_labels(lengths, kLabels, seed)},
          {"source", test::random_labels(source_lengths, kLabels, seed + 1)}};
}

NamedSequences random_batch(uint64_t seed) {
  Rng rng(seed);
  const Lengths lengths = random_lengths(rng);
  return batch_of(lengths, random_lengths(rng), seed);
}

// What belongs to one sequence of the batch: itself, or its chunks.
Sequences part_of(const Sequences& all, int64_t index) {
  Lengths lengths;
  int64_t first_row = 0;
  for (int64_t i = 0; i < all.layout->size(); ++i) {
    const int64_t owner = sequence_in_batch(*all.layout, i);
    first_row += owner < index ? all.layout->lengths()[i] : 0;
    if (owner == index) {
      lengths.push_back(all.layout->lengths()[i]);
    }
  }
  const LayoutPtr layout = Layout::make(lengths, at::kCPU);
  return {all.values.narrow(0, first_row, layout->rows()), layout};
}

Context context_for(at::ScalarType type, bool training) {
  Context context;
  context.compute_type = type;
  context.training = training;
  return context;
}

void check_finite_gradients(const test::TestNetwork& net, const at::Tensor& result) {
  if (!result.requires_grad()) {
    return;
  }
  result.square().sum().backward();
  for (const NamedParameter& named : net->parameters()) {
    const at::Tensor& gradient = named.parameter->value.grad();
    INFO(named.name);
    CHECK((!gradient.defined() || gradient.isfinite().all().item<bool>()));
  }
}

TEST_CASE("every class of node and loss has an example here") {
  Registry classes;
  register_nn_classes(classes);
  const auto check_covered = [](const std::vector<std::string>& names, const std::vector<Example>& examples) {
    for (const std::string& name : names) {
      INFO(name);
      // A joint runs only within the loss transducer.
      CHECK((name == "joint" || std::ranges::count(examples, name, &Example::class_name) > 0));
    }
  };
  check_covered(classes.names<NodeClass>(), node_examples());
  check_covered(classes.names<LossClass>(), loss_examples());
}

TEST_CASE("a node gives a sequence the same result alone and in any batch") {
  const Example example = GENERATE(from_range(node_examples()));
  CAPTURE(example.class_name, example.options);
  const test::TestNetwork net = build(example, false);
  const c10::NoGradGuard evaluation;

  for (const uint64_t seed : {1, 2, 3}) {
    const NamedSequences batch = random_batch(seed);
    const Sequences together = net.run(batch, "out");
    for (int64_t i = 0; i < batch.at("data").layout->size(); ++i) {
      CAPTURE(seed, i);
      CHECK_THAT(part_of(together, i), CloseTo(net.run(test::select(batch, i), "out"), 1e-4));
    }
  }
}

TEST_CASE("a batch's loss is the sum of those of its sequences") {
  const Example example = GENERATE(from_range(loss_examples()));
  const uint64_t seed = GENERATE(1, 2, 3);
  CAPTURE(example.class_name, example.options, seed);
  const test::TestNetwork net = build(example, true);
  const NamedSequences batch = random_batch(seed);

  LossValue rest = net.losses(batch).at(0);
  CHECK(rest.sum.item<double>() > 0);
  for (int64_t i = 0; i < batch.at("data").layout->size(); ++i) {
    const LossValue alone = net.losses(test::select(batch, i)).at(0);
    CHECK((alone.count > 0 || !alone.sum.requires_grad()));
    rest = {rest.sum - alone.sum, rest.count - alone.count};
  }
  CHECK(rest.count == 0);
  CHECK(std::abs(rest.sum.item<double>()) < 1e-3);
}

TEST_CASE("a node trains in both precisions, also on a batch without any frame") {
  const Example example = GENERATE(from_range(node_examples()));
  CAPTURE(example.class_name, example.options);
  const test::TestNetwork net = build(example, false);

  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const NamedSequences& batch : {random_batch(4), batch_of({0, 0}, {0, 0}, 4)}) {
      CAPTURE(type, batch.at("data").layout->rows());
      const Sequences result = net.run(batch, "out", context_for(type, true));
      CHECK(result.values.size(0) == result.layout->rows());
      CHECK(result.values.isfinite().all().item<bool>());
      check_finite_gradients(net, result.values);
    }
  }
}

TEST_CASE("bfloat16 gives nearly the results of float32") {
  const NamedSequences batch = random_batch(5);

  SECTION("nodes") {
    const Example example = GENERATE(from_range(node_examples()));
    CAPTURE(example.class_name, example.options);
    const test::TestNetwork net = build(example, false);
    const Sequences exact = net.run(batch, "out");
    const Sequences rounded = net.run(batch, "out", context_for(at::kBFloat16, false));

    REQUIRE(rounded.values.scalar_type() == exact.values.scalar_type());
    REQUIRE(rounded.layout->lengths() == exact.layout->lengths());
    const at::Tensor wanted = exact.values.to(at::kFloat);
    const at::Tensor error = rounded.values.to(at::kFloat) - wanted;
    CHECK(error.abs().mean().item<double>() < 0.05 * wanted.abs().mean().item<double>());
  }

  SECTION("losses") {
    const Example example = GENERATE(from_range(loss_examples()));
    CAPTURE(example.class_name, example.options);
    const test::TestNetwork net = build(example, true);
    const LossValue rounded = net.losses(batch, context_for(at::kBFloat16, true)).at(0);

    CHECK(rounded.sum.scalar_type() == at::kFloat);
    CHECK_THAT(rounded.sum, CloseTo(net.losses(batch).at(0).sum, 0.05));
    check_finite_gradients(net, rounded.sum);
  }
}

}  // namespace
}  // namespace rtrain
