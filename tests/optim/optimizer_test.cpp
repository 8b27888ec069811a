#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>

#include "config/config.h"
#include "config/registry.h"
#include "optim/gradients.h"
#include "optim/optimizer.h"
#include "support/network.h"

namespace rtrain {
namespace {

// One matrix after ten updates, each with a gradient that depends on the matrix.
at::Tensor after_ten_updates(const std::string& optimizer_options, double skip = 0) {
  Parameter weight{.shape = {3, 2}, .value = at::tensor({1.0F, -2.0F, 0.5F, 3.0F, 0.25F, -1.0F}).reshape({3, 2})};
  const Config config = Config::parse("optimizer: " + optimizer_options);
  Optimizer optimizer(*OptimizerSettings::read(config.root()), {{"out.weight", {}, "out", "linear", &weight}});
  for (int step = 1; step <= 10; ++step) {
    const at::Tensor gradient = (weight.value * (0.1 * step) + at::arange(6).reshape({3, 2})).sin();
    optimizer.update({gradient * 4}, 0.1, at::full({}, 4.0F), at::full({}, float(skip)));
  }
  return weight.value.flatten();
}

}  // namespace

TEST_CASE("RAdam, NAdam and Muon give the numbers of torch.optim") {
  CHECK_THAT(after_ten_updates("{class: RAdam, betas: [0.8, 0.9], weight_decay: 0.1}"),
             test::CloseTo(at::tensor({0.651434F, -2.010846F, -0.149844F, 3.233855F, 0.831357F, -0.269976F})));
  CHECK_THAT(after_ten_updates("{class: NAdam, weight_decay: 0.1, decoupled_weight_decay: true}"),
             test::CloseTo(at::tensor({0.080493F, -1.708424F, -0.332696F, 3.446073F, 1.038539F, -0.130208F})));
  // PyTorch orthogonalises in bfloat16.
  CHECK_THAT(after_ten_updates("{class: Muon, weight_decay: 0.1}"),
             test::CloseTo(at::tensor({0.814443F, -1.862082F, 0.224628F, 2.884906F, 0.437424F, -0.649463F}), 1e-2));
}

TEST_CASE("Lion moves a weight by the rate while its gradient keeps its sign") {
  CHECK_THAT(after_ten_updates("{class: lion}")[0], test::CloseTo(at::full({}, 0.0F)));
}

TEST_CASE("a held-back update changes no weight") {
  const std::string name = GENERATE("sgd", "adam", "adamw", "radam", "nadam", "lion", "muon");
  CHECK_THAT(after_ten_updates("{class: " + name + ", weight_decay: 0.1}", 1),
             test::CloseTo(at::tensor({1.0F, -2.0F, 0.5F, 3.0F, 0.25F, -1.0F}), 0));
}

TEST_CASE("Muon updates lookup tables as AdamW does") {
  const std::string table = GENERATE("embedding", "learned_positional_encoding", "relative_bias");
  Parameter weight{.shape = {3, 2}, .value = at::full({3, 2}, 1.0F)};
  Optimizer optimizer(*OptimizerSettings::read(Config::parse("optimizer: {class: muon, weight_decay: 0}").root()),
                      {{"table.weight", {}, "table", table, &weight}});
  optimizer.update({at::full({3, 2}, 1.0F)}, 0.5, at::full({}, 1.0F), at::full({}, 0.0F));
  CHECK_THAT(weight.value, test::CloseTo(at::full({3, 2}, 0.5F)));
}

TEST_CASE("no update leaves a parameter with an old copy of its values") {
  const std::string name = GENERATE("sgd", "adam", "radam", "lion", "muon");
  Parameter weight{.shape = {3, 2}, .value = at::full({3, 2}, 1.0F)};
  Optimizer optimizer(*OptimizerSettings::read(Config::parse("optimizer: " + name).root()),
                      {{"out.weight", {}, "out", "linear", &weight}});
  const at::Tensor before = weight.cast(at::kBFloat16).clone();
  optimizer.update({at::full({3, 2}, 1.0F)}, 0.5, at::full({}, 1.0F), at::full({}, 0.0F));
  CHECK_FALSE(weight.cast(at::kBFloat16).equal(before));
  CHECK(weight.cast(at::kBFloat16).equal(weight.value.to(at::kBFloat16)));
}

TEST_CASE("every update moves the average, also of a parameter that no gradient has reached") {
  const std::string name = GENERATE("sgd", "adam", "radam", "lion", "muon");
  Parameter reached{.shape = {3, 2}, .value = at::full({3, 2}, 1.0F)};
  Parameter unreached{.shape = {2}, .value = at::full({2}, 1.0F)};
  Optimizer optimizer(*OptimizerSettings::read(Config::parse("optimizer: " + name).root()),
                      {{"out.weight", {}, "out", "linear", &reached}, {"out.bias", {}, "out", "linear", &unreached}});
  const ops::Followers average{{at::full({3, 2}, 0.0F), at::full({2}, 0.0F)}, 0.25};
  optimizer.update({at::full({3, 2}, 1.0F), {}}, 0.5, at::full({}, 1.0F), at::full({}, 0.0F), average);
  CHECK_THAT(average.averages[0], test::CloseTo(reached.value / 4));
  CHECK_THAT(average.averages[1], test::CloseTo(at::full({2}, 0.25F)));
}

TEST_CASE("gradients are copied only if they overlap or have gaps, whoever still holds them") {
  const at::Tensor shared = at::full({6}, 1.0F), own = at::full({4}, 1.0F);
  const std::vector<at::Tensor> first = {shared, shared.narrow(0, 4, 2), own.narrow(0, 0, 2), own.narrow(0, 2, 2),
                                         at::full({}, 1.0F).expand({3})};
  std::vector<at::Tensor> sums(first.size());
  accumulate_gradients(sums, first);
  CHECK(sums[0].is_same(first[0]));
  CHECK(sums[2].is_same(first[2]));
  CHECK(sums[3].is_same(first[3]));
  for (const at::Tensor& sum : sums) {
    CHECK(sum.add_(1).eq(2).all().item<bool>());
  }
}

TEST_CASE("an optimizer class can be added under a name that is free, and named in any letter case") {
  const auto lion = [](const Options&) { return make_update_rule(Config::parse("class: lion").root()); };
  Registry::global().add<OptimizerClass>("mine", lion);
  CHECK_THAT(after_ten_updates("Mine"), test::CloseTo(after_ten_updates("lion"), 0));
  CHECK_THROWS_WITH(Registry::global().add<OptimizerClass>("adam", lion),
                    Catch::Matchers::ContainsSubstring("class 'adam'"));
}

TEST_CASE("gradients are clipped by value first, and by norm after that, whatever the loss scale") {
  const std::vector<at::Tensor> gradients{at::tensor({30.0F, -80.0F}), {}};
  const at::Tensor divisor = GradientClipping{.max_value = 4, .max_norm = 1}.apply(
      gradients, gradient_norm(gradients, at::kCPU), at::full({}, 10.0F));
  CHECK_THAT(gradients[0] / divisor, test::CloseTo(at::tensor({0.6F, -0.8F})));
}

}  // namespace rtrain
