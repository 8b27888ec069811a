#include "graph/parameter.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "config/config.h"
#include "nn/classes.h"
#include "ops/packed_matrix.h"
#include "ops/paths.h"
#include "support/network.h"

namespace rtrain {
namespace {

using ops::WeightsType;

// A frozen embedding and LSTM, and a trainable output layer.
struct Placed {
  Placed(const std::string& weights_dtype, Network::Use use) {
    register_nn_classes(registry);
    const Config config = Config::parse("weights_dtype: " + weights_dtype + R"(
network:
  embed: {class: embedding, from: data, out_dim: 20, trainable: false}
  lstm:  {class: lstm, from: embed, out_dim: 20, trainable: false}
  out:   {class: linear, from: lstm, out_dim: 9})");
    network = std::make_unique<Network>(config.root(), Specs{{"data", test::labels(9)}}, registry);
    network->place(at::kCPU, at::kFloat, use);
  }

  Parameter& operator[](const std::string& name) const {
    return *std::ranges::find(network->parameters(), name, &NamedParameter::name)->parameter;
  }

  at::Tensor run() const {
    Context context;
    const NamedSequences data{{"data", test::random_labels({5, 0, 3}, 9)}};
    return network->run(network->plan(false, {"out"}), data, context).values.at("out").values;
  }

  Registry registry;
  std::unique_ptr<Network> network;
};

TEST_CASE("start values are drawn only for parameters that nothing was loaded into") {
  const Placed net("auto", Network::Use::training);
  CHECK_FALSE(net["out.weight"].has_values());
  net["out.weight"].initializer = [](at::Tensor&, Rng&) { FAIL("drawn though loaded"); };
  net["out.weight"].assign(at::ones({9, 20}, at::kHalf).t());
  net.network->initialize_missing(1);
  CHECK(net["out.weight"].value.equal(at::ones({20, 9})));
  CHECK(net["embed.weight"].value.std().item<double>() > 0.1);
}

TEST_CASE("in training weights_dtype applies to frozen matrices alone") {
  const Placed net("int8", Network::Use::training);
  net.network->initialize_missing(1);
  CHECK(net["lstm.rec_weight"].packed->type() == WeightsType::int8);
  CHECK_FALSE(net["lstm.rec_weight"].value.defined());
  CHECK(net["lstm.rec_weight"].dense().sizes() == at::IntArrayRef{80, 20});
  CHECK(net["lstm.bias"].value.scalar_type() == at::kFloat);
  CHECK(net["out.weight"].value.scalar_type() == at::kFloat);
}

TEST_CASE("in inference a matrix keeps the bfloat16 of its file, unless a type is named") {
  const auto [name, given, held] = GENERATE(table<std::string, at::ScalarType, WeightsType>({
      {"auto", at::kBFloat16, WeightsType::bfloat16},
      {"auto", at::kHalf, WeightsType::float32},
      {"float32", at::kBFloat16, WeightsType::float32},
      {"bfloat16", at::kFloat, WeightsType::bfloat16},
  }));
  const Placed net(name, Network::Use::inference);
  net["out.weight"].assign(at::ones({20, 9}, given));
  CHECK(net["out.weight"].packed->type() == held);
  CHECK_FALSE(net["out.weight"].value.defined());
}

TEST_CASE("a network gives about the same result however its matrices are held, on both paths") {
  const auto [name, tolerance] =
      GENERATE(table<std::string, double>({{"float32", 1e-6}, {"bfloat16", 2e-3}, {"int8", 5e-3}}));
  const Placed reference("auto", Network::Use::training);
  reference.network->initialize_missing(1);
  const at::Tensor expected = reference.run();

  std::optional<ops::PlainPaths> plain;
  if (GENERATE(false, true)) {
    plain.emplace();
  }
  const Placed net(name, GENERATE(Network::Use::training, Network::Use::inference));
  net.network->initialize_missing(1);
  CHECK_THAT(net.run(), test::CloseTo(expected, tolerance));
  CHECK((name == "float32" || !net.run().equal(expected)));
}

TEST_CASE("a parameter's copies are made once for each change of its values") {
  std::optional<ops::PlainPaths> plain;
  if (GENERATE(false, true)) {
    plain.emplace();
  }
  const Parameter weight{.shape = {3, 2}, .role = Parameter::Role::matrix, .value = at::randn({3, 2}).requires_grad_()};
  const auto scored = [&] {
    const at::NoGradGuard no_grad;
    return weight.projection(at::kFloat);
  };
  const at::Tensor first = weight.cast(at::kBFloat16);
  CHECK(first.requires_grad());
  CHECK(weight.cast(at::kBFloat16).const_data_ptr() == first.const_data_ptr());
  // As when gradients are accumulated.
  weight.cast(at::kBFloat16).sum().backward();
  weight.cast(at::kBFloat16).sum().backward();
  CHECK(weight.value.grad().equal(at::ones({3, 2}) * 2));
  CHECK(scored().packed == scored().packed);
  CHECK((scored().packed != nullptr) == !plain);

  weight.value.detach().add_(1);
  CHECK(weight.cast(at::kBFloat16).equal(weight.value.to(at::kBFloat16)));
  CHECK_FALSE(weight.cast(at::kBFloat16).equal(first));
  CHECK(scored().matrix(at::kFloat).equal(weight.value));

  // As when the moving average takes the weights' place.
  weight.value.set_data(at::ones({3, 2}));
  CHECK(scored().matrix(at::kFloat).equal(at::ones({3, 2})));
}

}  // namespace
}  // namespace rtrain
