#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "support/network.h"

// Names, parameters, plans and blocks.
namespace rtrain {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::MessageMatches;
using test::CloseTo;
using Names = std::set<std::string>;
using Shapes = std::map<std::string, Shape>;

Specs data_keys() { return {{"data", test::dense(3)}, {"classes", test::labels(4)}}; }

test::TestNetwork from_config(const std::string& config) { return {config, data_keys()}; }
test::TestNetwork from_nodes(const std::string& nodes) { return test::network(nodes, data_keys()); }

NamedSequences batch() {
  return {{"data", test::random_sequences({.lengths = {3, 0, 5}})}, {"classes", test::random_labels({3, 0, 5}, 4)}};
}

Shapes shapes_of(const test::TestNetwork& net) {
  Shapes shapes;
  for (const NamedParameter& named : net->parameters()) {
    shapes[named.name] = named.parameter->shape;
  }
  return shapes;
}

struct Mistake {
  std::string config;
  std::string message;
};

TEST_CASE("a mistake in a node is an input error that says where it is and what would work") {
  const std::string encoder = "e: {class: transformer_encoder, from: classes, num_layers: 2, model_dim: 8";
  const std::string decoder = "d: {class: transformer_decoder, from: classes, num_layers: 1, model_dim: 8";
  const Mistake mistake = GENERATE_COPY(values<Mistake>({
      {"a: {class: relu, from: dta}",
       "config.yaml:2: network.a.from: there is no node or data key 'dta'; did you mean 'data'?"},
      {"a: {class: relu, from: elsewhere}", "the data keys are: classes, data"},
      {"a: {class: linaer, from: data}", "did you mean 'linear'?"},
      {"a: {class: linear, from: data, out_dim: 2, with_bais: true}", "did you mean 'with_bias'?"},
      {"a: {class: relu, from: b}\nb: {class: relu, from: c}\nc: {class: relu, from: b}", "cycle: b -> c -> b"},
      {"data: {class: relu, from: classes}", "'data' is the name of a data key"},
      {"a: {class: linear, from: classes, out_dim: 2}", "an embedding node turns labels into floats"},
      {"a: {class: embedding, from: data, out_dim: 2}", "'data' is float [T, 3], but labels are needed"},
      {"a: {class: lstm, from: data, out_dim: 2, direction: 0}", "use 1 for forwards"},
      {"a: {class: dropout, from: data, drop_prob: 1}", "use a number below 1"},
      {"a: {class: pad, from: classes, padding: [1, 0], value: 4}", "labels run from 0 to 3"},
      {"a: {class: where, cond: classes, from: [1, 2]}", "booleans are needed"},
      {"a: {class: combine, from: [1, 2], kind: add}", "at least one operand must be a node"},
      {"a: {class: concat, from: [data, data]}\nb: {class: combine, from: [a, data], kind: add}", "the same features"},
      {"a: {class: chunk, from: data, chunk_size: 2, chunk_step: 3}", "use at most the chunk_size, 2"},
      {"a: {class: chunk, from: data, chunk_size: 2, chunk_step: 2}\nb: {class: concat, from: [a, data]}",
       "cannot be paired"},
      {"a: {class: relu, from: data}\nb: {class: unchunk, from: a, chunking_layer: a}", "'a' is not a chunk node"},
      {"a: {class: reduce, from: data, mode: sum, axis: time}\nb: {class: lstm, from: a, out_dim: 1}",
       "a time axis is needed"},
      {encoder + "}\na: {class: relu, from: e.layers.2}", "run from e.layers.0 to e.layers.1"},
      {encoder + ", num_heads: 3}", "network.e.num_heads: 3 heads cannot share the size 8 evenly"},
      {encoder + ", layer: {self_att: {num_heads: 5}}}", "network.e.layer.self_att.num_heads: 5 heads"},
      {encoder + ", layer: {self_att: rotary_pos_self_attention}}", "8 heads have 1 each"},
      {encoder + ", ff: {class: feed_forward, gate_activation: relu}}", "network.e.ff.gate_activation: unknown key"},
      {decoder + ", logits_with_bias: true}", "also set share_embedding: false"},
      {decoder + ", layer: {cross_att: cross_attention}}", "give the decoder an `encoder`"},
      {"a: {class: rms_norm, from: data}\nb: {class: rms_norm, from: data, param_prefix: a.}",
       "its parameter 'a.scale' has the same name as one of 'a'"},
  }));
  CAPTURE(mistake.config);
  CHECK_THROWS_MATCHES(from_nodes(mistake.config), InputError, MessageMatches(ContainsSubstring(mistake.message)));
}

TEST_CASE("a mistake in a loss or a block is an input error too") {
  const std::string use = "\nnetwork: {x: {class: b, from: data}}";
  const std::string block =
      "blocks: {b: {arguments: {size: null}, network: {n: {class: linear, from: input, out_dim: size}}}}\n";
  const Mistake mistake = GENERATE_COPY(values<Mistake>({
      {"losses: {ce: {class: cross_entropy, from: data, target: classes}}",
       "'data' scores 3 labels, but 'classes' has 4"},
      {"losses: {e: {class: mse, from: data, target: classes}}", "floats with the same features"},
      {"network: {a: {class: linear, from: data, out_dim: 4}}\n"
       "losses: {e: {class: frame_error, from: a, target: classes, as_error: false}}",
       "always as_error"},
      {"blocks: {b: {network: {n: {class: c, from: input}}}, c: {network: {n: {class: b, from: input}}}}" + use,
       "a block cannot use itself: b -> c -> b"},
      {"blocks: {relu: {network: {n: {class: tanh, from: input}}}}", "there is already a class 'relu'"},
      {"blocks: {b: {arguments: {repeat: 2}, network: {n: {class: tanh, from: input}}}}", "a meaning of its own"},
      {"blocks: {b: {network: {n: {class: tanh, from: input}}, outptu: n}}", "did you mean 'output'?"},
      {"blocks: {b: {network: {norm: {class: tanh, from: input}}, output: nrom}}" + use, "did you mean 'norm'?"},
      {"blocks: {b: {network: {n: {class: tanh, from: input, out_dim: 2}}}}" + use,
       "blocks.b.network.n.out_dim: unknown key"},
      {"blocks: {b: {network: {n: {class: tanh, from: input}}, output: input}}\nnetwork: {x: {class: b, from: x}}",
       "stands for itself"},
      {block + use, "network.x.size: this required key is missing"},
      {block + "network: {x: {class: b, from: data, size: 2, depth: 1}}", "network.x.depth: unknown key"},
      {block + "network: {x: {class: b, size: 2}}", "give x a `from`"},
      {block + "network: {x: {class: b, from: data, size: 2}, x.n: {class: relu, from: data}}",
       "'x.n' is already taken"},
      {block + "network: {x: {class: b, from: data, size: 2, repeat: 1e9}}", "more than 100000 nodes"},
  }));
  CAPTURE(mistake.config);
  CHECK_THROWS_MATCHES(from_config(mistake.config), InputError, MessageMatches(ContainsSubstring(mistake.message)));
}

TEST_CASE("parameters are named after their node or its param_prefix, and a shared matrix is listed once") {
  const test::TestNetwork net = from_nodes(R"(
blstm.0.fw: {class: lstm, from: data, out_dim: 2, trainable: false}
lm: {class: transformer_decoder, from: classes, num_layers: 1, model_dim: 8, param_prefix: ""})");
  std::map<std::string, NamedParameter> named;
  for (const NamedParameter& parameter : net->parameters()) {
    named[parameter.name] = parameter;
  }

  CHECK(named.at("blstm.0.fw.rec_weight").module_class == "lstm");
  CHECK_FALSE(named.at("blstm.0.fw.bias").parameter->trainable);
  CHECK(named.at("layers.0.ff.linear_ff.weight").parameter->shape == Shape{8, 32});
  CHECK(named.at("layers.0.ff_layer_norm.scale").module_class == "layer_norm");
  CHECK_FALSE(named.contains("logits.weight"));
  const NamedParameter& shared = named.at("input_embedding.weight");
  CHECK(shared.aliases == std::vector<std::string>{"logits.weight"});
  CHECK(shared.module_class == "embedding");
  CHECK(shared.node == "lm");
  CHECK(shared.parameter->trainable);
}

TEST_CASE("start values are Glorot, and depend only on the seed and the name") {
  const std::string node = "a: {class: linear, from: data, out_dim: 997}";
  const auto weight = [](const std::string& nodes, uint64_t seed) {
    const test::TestNetwork net = from_nodes(nodes);
    net->place(at::kCPU, at::kFloat, Network::Use::training);
    net->initialize_missing(seed);
    CHECK_FALSE(net.parameter("a.bias").any().item<bool>());
    return net.parameter("a.weight");
  };
  const at::Tensor first = weight(node, 1);
  const double limit = std::sqrt(6.0 / 1000);

  CHECK(std::abs(first.max().item<double>() / limit - 0.995) <= 0.005);
  CHECK(std::abs(first.min().item<double>() / limit + 0.995) <= 0.005);
  CHECK(first.equal(weight("before: {class: linear, from: data, out_dim: 2}\n" + node, 1)));
  CHECK_FALSE(first.equal(weight(node, 2)));
}

TEST_CASE("a plan holds only what its losses and values need") {
  const test::TestNetwork net = from_config(R"(
network:
  logits: {class: linear, from: hidden, out_dim: 4}
  hidden: {class: tanh, from: data}
  extra:  {class: relu, from: hidden}
losses:
  ce:  {class: cross_entropy, from: logits, target: classes, scale: 0.5, use_normalized_loss: true}
  fer: {class: frame_error, from: logits, target: classes})");

  CHECK(net->plan(false, {"extra"}).nodes() == Names{"hidden", "extra"});
  CHECK(net->plan(false, {"extra"}).data_keys() == Names{"data"});
  CHECK(net->plan(false, {"classes"}).data_keys() == Names{"classes"});
  CHECK(net->plan(true, {}).nodes() == Names{"hidden", "logits", "losses.ce", "losses.fer"});
  REQUIRE(net->losses().size() == 2);
  CHECK((net->losses()[0].trains() && net->losses()[0].normalized && net->losses()[0].scale == 0.5));
  CHECK(net->losses()[1].as_error);
  CHECK(net->describe() == R"(node        class          from             value          parameters
classes     (data)                          labels(4) [T]
data        (data)                          float [T, 3]
hidden      tanh           data             float [T, 3]
logits      linear         hidden           float [T, 4]           16
extra       relu           hidden           float [T, 3]
losses.ce   cross_entropy  logits, classes
losses.fer  frame_error    logits, classes
total                                                              16
)");
}

TEST_CASE("a value is freed after its last use") {
  struct Watcher final : Observer {
    void enter(const std::string& path) override { owners_before[path] = first.defined() ? first.use_count() : 0; }
    void leave(const std::string& /*path*/, const at::Tensor& result) override {
      first = first.defined() ? first : result;
    }
    at::Tensor first;
    std::map<std::string, size_t> owners_before;
  } watcher;
  Context context;
  context.observer = &watcher;
  from_nodes("a: {class: tanh, from: data}\nb: {class: exp, from: a}\nc: {class: exp, from: b}")
      .run(batch(), "c", context);

  CHECK(watcher.owners_before.at("b") > 1);
  CHECK(watcher.owners_before.at("c") == 1);
}

TEST_CASE("a weight in bfloat16 is cast once, and passes gradients on even if it was first used without") {
  const test::TestNetwork net = from_nodes("a: {class: linear, from: data, out_dim: 2}");
  const Parameter& parameter = *net->parameters().at(0).parameter;
  Context context;
  context.compute_type = at::kBFloat16;
  {
    const c10::NoGradGuard only_reported;
    context.weight(parameter);
  }
  const at::Tensor copy = context.weight(parameter);

  CHECK(copy.requires_grad());
  CHECK(copy.is_alias_of(context.weight(parameter)));
}

TEST_CASE("after a failure the context names the innermost module") {
  const test::TestNetwork net =
      from_nodes("e: {class: transformer_encoder, from: classes, num_layers: 1, model_dim: 8}");
  NamedSequences data = batch();
  data.at("classes").values[2].fill_(4);
  Context context;

  CHECK_THROWS(net->run(net->plan(false, {"e"}), data, context));
  CHECK(context.running() == "e.input_embedding");
}

TEST_CASE("a node named like a layer of an encoder comes first") {
  const test::TestNetwork net = from_nodes(R"(
e: {class: transformer_encoder, from: classes, num_layers: 2, model_dim: 8}
e.layers.1: {class: identity, from: data})");

  CHECK(net.run(batch(), "e.layers.0").values.size(1) == 8);
  CHECK(net.run(batch(), "e.layers.1").values.size(1) == 3);
}

TEST_CASE("a repeated block equals its nodes written out under dotted names") {
  const test::TestNetwork blocks = from_config(R"(
vars: {width: 2}
blocks:
  blstm:
    arguments: {size: null}
    network:
      fw:   {class: lstm, from: input, out_dim: size}
      bw:   {class: lstm, from: input, out_dim: size + index, direction: -1}
      both: {class: concat, from: [fw, bw]}
network:
  out: {class: concat, from: [encoder.layers, encoder.layers.0, encoder.layers.1.fw]}
  encoder.layers: {class: blstm, from: data, size: 2 * width, repeat: 2})");
  const test::TestNetwork written = from_nodes(R"(
encoder.layers.0.fw: {class: lstm, from: data, out_dim: 4}
encoder.layers.0.bw: {class: lstm, from: data, out_dim: 4, direction: -1}
first: {class: concat, from: [encoder.layers.0.fw, encoder.layers.0.bw]}
encoder.layers.1.fw: {class: lstm, from: first, out_dim: 4}
encoder.layers.1.bw: {class: lstm, from: first, out_dim: 5, direction: -1}
out: {class: concat, from: [encoder.layers.1.fw, encoder.layers.1.bw, first, encoder.layers.1.fw]})");

  CHECK(shapes_of(blocks) == shapes_of(written));
  CHECK_THAT(blocks.run(batch(), "out"), CloseTo(written.run(batch(), "out")));
}

TEST_CASE("blocks use blocks, with defaults, further inputs and their own names") {
  const test::TestNetwork net = from_config(R"(
blocks:
  dense:
    arguments: {size: 2, act: relu}
    network:
      hidden: {class: linear, from: input, out_dim: size, with_bias: false}
      active: {class: "${act}", from: hidden}
  residual:
    arguments: {size: null, inner: 2 * size}
    inputs: [skip]
    output: sum
    network:
      sum:  {class: combine, from: [skip, down], kind: add}
      up:   {class: dense, from: input, size: inner + 1, act: tanh}
      down: {class: dense, from: up, size: size}
network:
  hidden: {class: exp, from: data}
  out: {class: residual, from: data, skip: hidden, size: dim(data), param_prefix: model., trainable: false})");

  CHECK(shapes_of(net) == Shapes{{"model.up.hidden.weight", {3, 7}}, {"model.down.hidden.weight", {7, 3}}});
  CHECK_FALSE(net->parameters().at(0).parameter->trainable);
  const at::Tensor x = batch().at("data").values;
  const at::Tensor up = x.mm(net.parameter("model.up.hidden.weight")).tanh();
  CHECK_THAT(net.run(batch(), "out.up").values, CloseTo(up));
  CHECK_THAT(net.run(batch(), "out").values,
             CloseTo(x.exp() + up.mm(net.parameter("model.down.hidden.weight")).relu()));
}

}  // namespace
}  // namespace rtrain
