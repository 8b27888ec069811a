#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <string>

#include "formats/safetensors.h"
#include "ops/paths.h"
#include "ops/transfer.h"
#include "support/network.h"
#include "support/scratch_folder.h"

// Whole models against what PyTorch and transformers computed for them; see fixtures/make_pytorch_results.py.
namespace rtrain {
namespace {

// From the name that a parameter has here to the one in the fixture.
using FixtureName = std::function<std::string(std::string)>;

void check_output_and_gradients(const std::string& config, const Value& fixture, const FixtureName& fixture_name) {
  const auto stored = [&](const std::string& name) { return to_tensor(fixture.at(name).as_array()); };
  const test::TestNetwork net(config, {{"classes", test::labels(7)}, {"source", test::labels(7)}});
  // Beside the parameters and their gradients, the fixture has two inputs, the output and its gradient.
  REQUIRE(2 * net->parameters().size() + 4 == fixture.as_dict().size());
  for (const NamedParameter& named : net->parameters()) {
    REQUIRE(named.parameter->value.sizes() == stored(fixture_name(named.name)).sizes());
    named.parameter->value.detach().copy_(stored(fixture_name(named.name)));
  }

  const NamedSequences batch = {{"classes", {stored("classes"), Layout::make({19, 1, 5}, at::kCPU)}},
                                {"source", {stored("source"), Layout::make({4, 27, 1}, at::kCPU)}}};
  const at::Tensor output = net.run(batch, "out").values;
  CHECK_THAT(output, test::CloseTo(stored("output"), 2e-5));
  output.backward(stored("output_gradient"));
  for (const NamedParameter& named : net->parameters()) {
    INFO(named.name);
    CHECK_THAT(named.parameter->value.grad(), test::CloseTo(stored(fixture_name(named.name) + ".gradient"), 1e-4));
  }
}

void check_equals_pytorch(const std::string& model, const std::string& config,
                          const FixtureName& fixture_name = std::identity()) {
  const Value fixture = read_safetensors(test::fixture("nn/fixtures/" + model + ".safetensors"));
  check_output_and_gradients(config, fixture, fixture_name);
  INFO("on the plain paths");
  const ops::PlainPaths plain;
  check_output_and_gradients(config, fixture, fixture_name);
}

constexpr const char* kLlamaConfig = R"(
network:
  out:
    class: transformer_decoder
    from: classes
    model_dim: 8
    num_layers: 2
    num_heads: 4
    pos_enc: null
    input_embedding_scale: 1
    share_embedding: false
    norm: rms_norm
    ff: {class: feed_forward_gated, ff_dim: 6}
    layer:
      self_att:
        class: rotary_pos_causal_self_attention
        num_kv_heads: 2
        head_dim: 8
        with_bias: false
        rotary: {base: 500, pairing: halves}
)";

TEST_CASE("a Llama-style model with shared heads equals PyTorch's") { check_equals_pytorch("llama", kLlamaConfig); }

TEST_CASE("with norms on queries and keys it equals Qwen3") {
  check_equals_pytorch("qwen3", std::string(kLlamaConfig) + "        qk_norm: rms_norm");
}

TEST_CASE("a model with learned positions and the GELU by tanh equals GPT-2") {
  check_equals_pytorch("gpt2", R"(
network:
  out: {class: transformer_decoder, from: classes, model_dim: 8, num_layers: 2, num_heads: 2, input_embedding_scale: 1,
        pos_enc: {class: learned_positional_encoding, max_length: 19}, norm: {eps: 1.0e-5},
        ff_dim: 6, ff_activation: gelu_tanh})");
}

TEST_CASE("a model with a relative bias equals T5") {
  const std::string heads = "head_dim: 3, scale: 1, with_bias: false, separate_qkv: true";
  const std::string stack =
      "model_dim: 8, num_layers: 2, num_heads: 2, input_embedding_scale: 1, pos_enc: null, norm: rms_norm, "
      "ff: {class: feed_forward_gated, ff_dim: 6, activation: gelu_tanh}";
  const std::string self_att =
      fmt::format("self_att: {{{}, relative_bias: {{num_buckets: 8, max_distance: 16}}}}", heads);
  check_equals_pytorch("t5", fmt::format(R"(
network:
  encoder: {{class: transformer_encoder, from: source, {0}, layer: {{{1}}}}}
  out: {{class: transformer_decoder, from: classes, encoder: encoder, embedding_of: encoder, {0},
         layer: {{{1}, cross_att: {{{2}}}}}}})",
                                         stack, self_att, heads));
}

TEST_CASE("a post-norm decoder equals PyTorch's") {
  check_equals_pytorch("post_norm", R"(
network:
  encoder: {class: embedding, from: source, out_dim: 8}
  out: {class: transformer_decoder, from: classes, encoder: encoder, model_dim: 8, num_layers: 2, num_heads: 2,
        norm_first: false, pos_enc: null, input_embedding_scale: 1, share_embedding: false, ff_dim: 6,
        layer: {self_att: {separate_qkv: true}, cross_att: {separate_qkv: true}}})");
}

TEST_CASE("a post-norm Transformer made of blocks with attention nodes equals PyTorch's") {
  const std::string config = R"(
blocks:
  heads:
    inputs: [memory]
    arguments: {causal: false}
    network:
      q:        {class: linear, from: input, out_dim: 8}
      k:        {class: linear, from: memory, out_dim: 8}
      v:        {class: linear, from: memory, out_dim: 8}
      attended: {class: attention, from: [q, k, v], num_heads: 2, causal: "${causal}"}
      proj:     {class: linear, from: attended, out_dim: 8}
  layer:
    network:
      self_att:             {class: heads, from: input, memory: input, causal: true}
      self_att_sum:         {class: combine, from: [input, self_att], kind: add}
      self_att_layer_norm:  {class: layer_norm, from: self_att_sum}
      cross_att:            {class: heads, from: self_att_layer_norm, memory: encoder}
      cross_att_sum:        {class: combine, from: [self_att_layer_norm, cross_att], kind: add}
      cross_att_layer_norm: {class: layer_norm, from: cross_att_sum}
      ff.linear_ff:         {class: linear, from: cross_att_layer_norm, out_dim: 6}
      ff.relu:              {class: relu, from: ff.linear_ff}
      ff.linear_out:        {class: linear, from: ff.relu, out_dim: 8}
      ff_sum:               {class: combine, from: [cross_att_layer_norm, ff.linear_out], kind: add}
      ff_layer_norm:        {class: layer_norm, from: ff_sum}
network:
  encoder:         {class: embedding, from: source, out_dim: 8}
  input_embedding: {class: embedding, from: classes, out_dim: 8}
  layers:          {class: layer, from: input_embedding, repeat: 2}
  logits:          {class: linear, from: layers, out_dim: 7, with_bias: false}
  out:             {class: identity, from: logits})";
  check_equals_pytorch("post_norm", config,
                       [](const std::string& name) { return name.starts_with("encoder") ? name : "out." + name; });
}

}  // namespace
}  // namespace rtrain
