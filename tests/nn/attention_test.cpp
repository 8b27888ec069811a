#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>

#include "support/network.h"

namespace rtrain {
namespace {

TEST_CASE("rotary and attention nodes compute what the self-attention of an encoder does") {
  const std::string heads = "num_kv_heads: 1, scale: 0.7, window: {left: 3, right: 1}";
  const std::string rotary = "base: 30, pairing: halves, fraction: 0.5";
  const test::TestNetwork net = test::network(fmt::format(R"(
out: {{class: transformer_encoder, from: data, input_embedding: null, pos_enc: null, model_dim: 16, num_layers: 1,
       num_heads: 2, norm_first: false, layer: {{self_att: {{class: rotary_pos_self_attention, rotary: {{{1}}}, {0}}}}}}}
q:        {{class: linear, from: data, out_dim: 16}}
k:        {{class: linear, from: data, out_dim: 8}}
v:        {{class: linear, from: data, out_dim: 8}}
turned_q: {{class: rotary, from: q, num_heads: 2, {1}}}
turned_k: {{class: rotary, from: k, num_heads: 1, {1}}}
attended: {{class: attention, from: [turned_q, turned_k, v], num_heads: 2, {0}}}
proj:     {{class: linear, from: attended, out_dim: 16}})",
                                                          heads, rotary),
                                              {{"data", test::dense(16)}});
  for (const std::string name :
       {"q.weight", "q.bias", "k.weight", "k.bias", "v.weight", "v.bias", "proj.weight", "proj.bias"}) {
    net.parameter(name).detach().copy_(net.parameter("out.layers.0.self_att." + name).detach());
  }

  struct SelfAttentionResult final : Observer {
    void enter(const std::string& /*path*/) override {}
    void leave(const std::string& path, const at::Tensor& result) override {
      values = path == "out.layers.0.self_att" ? result : values;
    }
    at::Tensor values;
  } observed;
  Context context;
  context.observer = &observed;
  const NamedSequences batch = {{"data", test::random_sequences({.lengths = {13, 0, 4}, .dim = 16})}};
  net.run(batch, "out", context);

  // The sub-module adds the residual itself.
  CHECK_THAT(net.run(batch, "proj").values.add(batch.at("data").values), test::CloseTo(observed.values));
}

TEST_CASE("the layers of a stack share one relative bias unless each is to have its own") {
  const bool shared = GENERATE(true, false);
  const test::TestNetwork net =
      test::network(fmt::format("out: {{class: conformer_encoder, from: data, out_dim: 4, num_layers: 3, "
                                "encoder_layer: {{self_att: {{relative_bias: {{shared: {}}}}}}}}}",
                                shared));
  int tables = 0;
  for (const NamedParameter& named : net->parameters()) {
    tables += named.name.ends_with("self_att.relative_bias.weight") ? 1 : 0;
  }
  CHECK(tables == (shared ? 1 : 3));
}

TEST_CASE("attention options that cannot work are refused, with the reason") {
  const auto self_att = [](const std::string& options) {
    return "out: {class: transformer_encoder, from: data, input_embedding: linear, model_dim: 8, num_heads: 4, "
           "num_layers: 1, layer: {self_att: {" +
           options + "}}}";
  };
  const auto node = [](const std::string& options) { return "out: {class: attention, " + options + "}"; };
  const auto [nodes, message] = GENERATE_COPY(table<std::string, std::string>({
      {self_att("num_kv_heads: 3"), "4 heads cannot share 3 heads of keys and values"},
      {self_att("num_kv_heads: 2, separate_qkv: false"), "needs separate projections"},
      {self_att("scale: 0"), "not a possible scale"},
      {self_att("class: causal_self_attention, window: {right: 1}"), "window.right: causal attention sees no later"},
      {self_att("class: causal_self_attention, window: {chunk_size: 2}"), "chunk_size: causal attention sees no later"},
      {self_att("rotary: {base: 100}"), "rotary: unknown key"},
      {self_att("class: rotary_pos_self_attention, rotary: {fraction: 0.5}"), "4 heads have 1 each to turn"},
      {self_att("relative_bias: {max_distance: 8}"), "the first 8 distances have a bucket each"},
      {node("from: data, num_heads: 1"), "expected [queries, keys, values]"},
      {node("from: [data, data, data], num_heads: 2"), "2 heads cannot share the size 3"},
      {node("from: [data, data, data], num_heads: 3, num_kv_heads: 1"), "has 3 features, but 1 heads of size 1 need 1"},
  }));
  CHECK_THROWS_WITH(test::network(nodes), Catch::Matchers::ContainsSubstring(message));
}

TEST_CASE("attention that compares positions fails on keys of another length") {
  const test::TestNetwork net = test::network(R"(
longer: {class: pad, from: data, padding: [1, 0]}
out: {class: attention, from: [data, longer, longer], num_heads: 1, causal: true})");
  CHECK_THROWS_WITH(net.run(test::random_sequences({.lengths = {2}})),
                    Catch::Matchers::ContainsSubstring("their lengths are 2 and 3"));
}

}  // namespace
}  // namespace rtrain
