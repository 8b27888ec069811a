#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scalar_tensor.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <optional>

#include "kernels/activation.h"
#include "kernels/cross_entropy.h"
#include "kernels/norm.h"
#include "kernels/rows.h"
#include "ops/both_paths.h"
#include "ops/cross_entropy.h"
#include "ops/labels.h"
#include "ops/linear.h"
#include "ops/norm.h"
#include "ops/paths.h"
#include "ops/product.h"
#include "support/cuda_device.h"

namespace rtrain::test {
namespace {

using ops::Activation;

struct RowsAndWidth {
  int64_t rows, width;
};

// Rows of 17 are not aligned, and 37 of them are more than a block's threads take in one step at a width of 1,000.
RowsAndWidth generate_odd_size() {
  const auto size = GENERATE(RowsAndWidth{3, 1}, RowsAndWidth{1, 17}, RowsAndWidth{70, 17}, RowsAndWidth{37, 1000});
  UNSCOPED_INFO(size.rows << " rows of " << size.width);
  seed_torch(1);
  return size;
}

ops::Projection projection_for(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                               bool transposed = false) {
  ops::Projection projection = ops::Projection::from_float32(weight, x.scalar_type());
  projection.bias = bias;
  projection.transposed = transposed;
  return projection;
}

// The same values, one element past an aligned address.
at::Tensor misaligned(const at::Tensor& x) {
  return at::cat({x.new_zeros({1}), x.flatten()}).narrow(0, 1, x.numel()).view(x.sizes());
}

at::Tensor spread_labels(int64_t rows, int64_t classes, const at::Tensor& like) {
  // The first is the last label.
  return (at::arange(rows) * 7919 + classes - 1).remainder(classes).to(like.device());
}

TEST_CASE("the CUDA kernel for dropout and the residual sum matches its twin", "[cuda]") {
  const auto [rows, width] = generate_odd_size();
  const bool shared = GENERATE(false, true);
  const Operation operation = [&](const Tensors& x) {
    return ops::add_residual(misaligned(x[0]), {x[1], {0.3, shared, 5}, 0.5});
  };
  check_cuda_kernels(operation, {normal({rows, width}), normal({rows, width})}, 2, {kernels::ResidualTask::kName});
}

TEST_CASE("both paths of a GPU drop the CPU's elements, also with the key on the device", "[cuda]") {
  const at::Device device = cuda_device();
  const bool shared = GENERATE(false, true);
  constexpr uint64_t kKey = 0xf123456789abcdefU;
  const at::Tensor expected = ops::dropout(at::ones({9, 50}), {0.4, shared, kKey});
  std::optional<ops::PlainPaths> plain;
  if (GENERATE(false, true)) {
    plain.emplace();
  }
  const at::Tensor x = at::ones({9, 50}).to(device);
  CHECK(ops::dropout(x, {0.4, shared, kKey}).cpu().equal(expected));
  const at::Tensor offset = at::scalar_tensor(static_cast<int64_t>(kKey - 3), at::kLong).to(device);
  CHECK(ops::dropout(x, {0.4, shared, 3, static_cast<const uint64_t*>(offset.const_data_ptr())}).cpu().equal(expected));
}

TEST_CASE("the CUDA kernels for norms match their twins", "[cuda]") {
  const auto [rows, width] = generate_odd_size();
  const bool centred = GENERATE(false, true);
  const Operation operation = [&](const Tensors& x) { return ops::normalize(x[0], {x[1], x[2], 1e-2, centred}); };
  check_cuda_kernels(operation, {normal({rows, width}) + 3, normal({width}), centred ? normal({width}) : at::Tensor()},
                     1, {kernels::NormTask::kName, kernels::NormBackwardTask::kName});
}

TEST_CASE("a norm on a GPU takes any width", "[cuda]") {
  const at::Device device = cuda_device();
  seed_torch(2);
  const int64_t width = GENERATE(kernels::NormTiles::kMostColumns, kernels::NormTiles::kMostColumns + 1);
  const Operation operation = [](const Tensors& x) { return ops::layer_norm(x[0], x[1], {}, 1e-6); };
  const Tensors inputs = {normal({3, width}), normal({width})};
  const Tensors found = result_and_gradients(operation, {inputs[0].to(device), inputs[1].to(device)});
  const Tensors expected = result_and_gradients(operation, inputs);
  for (size_t i = 0; i < found.size(); ++i) {
    CHECK(relative_error(found[i], expected[i]) < 2e-5);
  }
}

TEST_CASE("the CUDA kernels for a linear layer, its residual and the next norm match their twins", "[cuda]") {
  const auto [rows, width] = generate_odd_size();
  enum class Used { both, norm, sum };
  const Used used = GENERATE(Used::both, Used::norm, Used::sum);
  const Operation operation = [&](const Tensors& x) {
    ops::NextNorm next{{x[4], x[5], 1e-2, true}};
    const ops::Dropout dropout{used == Used::norm ? 0 : 0.3, false, 5};
    const at::Tensor sum = ops::linear(x[0], projection_for(x[0], x[2], x[3]), {x[1], dropout, 1, &next});
    CHECK(next.result.defined() == sum.is_cuda());
    return used == Used::sum ? sum : used == Used::norm ? next.of(sum) : sum + next.of(sum);
  };
  check_cuda_kernels(
      operation,
      {normal({rows, 5}), normal({rows, width}), normal({5, width}), normal({width}), normal({width}), normal({width})},
      2,
      {kernels::NormTask::kName,
       used == Used::sum ? kernels::MaskedSumsTask::kName : kernels::NormBackwardTask::kName});
}

TEST_CASE("threads come back for more rows when a grid is at its largest", "[cuda]") {
  const at::Device device = cuda_device();
  seed_torch(5);
  using kernels::Tiles;
  constexpr int64_t kRows = Tiles::kMostBlocks * Tiles::kThreads * Tiles::kRowsAtOnce + 3;
  const Operation operation = [](const Tensors& x) {
    return ops::rms_norm(ops::linear(x[0], {x[1], x[2]}, {.dropout = {0.3, false, 1}}), x[3], {}, 1);
  };
  const Tensors inputs = {normal({kRows, 1}), normal({1, 1}), normal({1}), normal({1})};
  const Tensors found = result_and_gradients(
      operation, {inputs[0].to(device), inputs[1].to(device), inputs[2].to(device), inputs[3].to(device)});
  const Tensors expected = result_and_gradients(operation, inputs);
  for (size_t i = 0; i < found.size(); ++i) {
    CHECK(relative_error(found[i], expected[i]) < 1e-3);
  }
}

TEST_CASE("a GPU sums products of 16-bit factors in float32", "[cuda]") {
  const at::Device device = cuda_device();
  const at::Tensor ones = at::ones({1, 257}, at::kBFloat16).to(device);
  const at::Tensor sum = ones.new_empty({1, 1}, at::kFloat);
  ops::write_product(sum, ones, ones.t());
  ops::add_product(sum, ones, ones.t());
  CHECK(sum.item<float>() == 514);
}

TEST_CASE("a linear layer on a GPU gives its float32 weights their gradients", "[cuda]") {
  const auto [rows, width] = generate_odd_size();
  const bool transposed = GENERATE(false, true);
  const Operation operation = [&](const Tensors& x) {
    return ops::linear(x[0], projection_for(x[0], x[1], x[2], transposed));
  };
  check_cuda_kernels(operation,
                     {normal({rows, 5}), transposed ? normal({width, 5}) : normal({5, width}), normal({width})}, 1,
                     {kernels::MaskedSumsTask::kName});
}

TEST_CASE("the CUDA kernels for activations match their twins", "[cuda]") {
  seed_torch(3);
  for (const auto& [name, activation] : ops::activations()) {
    if (activation != Activation::identity && has_kernel(activation)) {
      INFO(name);
      const Operation operation = [function = activation](const Tensors& x) {
        return at::cat({ops::activate(x[0], function), ops::activate_gated(x[0], Activation::identity, function)}, 1);
      };
      check_cuda_kernels(operation, {normal({5, 34}, 3)}, 1,
                         {kernels::ActivationTask::kName, kernels::ActivationBackwardTask::kName});
      const at::Tensor extremes = at::cat({at::ones({1}) * NAN, at::ones({1}) * 1e4, at::ones({1}) * -1e4});
      CHECK(ops::activate(extremes.to(cuda_device()), activation)
                .cpu()
                .allclose(ops::activate(extremes, activation), 1e-5, 1e-5, true));
    }
  }
}

TEST_CASE("the CUDA kernels of a feed-forward block match their twins", "[cuda]") {
  const auto [rows, width] = generate_odd_size();
  const Activation activation = GENERATE(Activation::relu, Activation::gelu, Activation::swish);
  const bool gated = activation == Activation::swish;
  const Operation operation = [&](const Tensors& x) {
    const ops::FeedForward block{projection_for(x[0], x[1], x[2]),
                                 projection_for(x[0], x[3], x[4]),
                                 activation,
                                 gated ? std::optional(Activation::identity) : std::nullopt,
                                 {0.2, false, 3}};
    return ops::feed_forward(x[0], block, {x[0], {0.3, false, 4}, 0.5});
  };
  // The first product is exact in all types, and the bias keeps it off a relu's kink.
  const auto quarters = [](at::IntArrayRef sizes) { return normal(sizes, 2).round() / 4; };
  const int64_t inner = gated ? 2 * width : width;
  check_cuda_kernels(
      operation,
      {quarters({rows, 6}), quarters({6, inner}), quarters({inner}) + 1.0 / 32, normal({width, 6}), normal({6})}, 1,
      {kernels::ActivationTask::kName, kernels::ActivationBackwardTask::kName, kernels::ResidualTask::kName,
       kernels::MaskedSumsTask::kName});
}

TEST_CASE("the CUDA kernels for cross entropy match their twins", "[cuda]") {
  seed_torch(4);
  const auto [rows, classes] = GENERATE(RowsAndWidth{3, 1}, RowsAndWidth{1, 17}, RowsAndWidth{70, 17},
                                        RowsAndWidth{9, 1000}, RowsAndWidth{3, 2001}, RowsAndWidth{2, 250'000});
  const double smoothing = GENERATE(0.0, 0.1);
  INFO(rows << " rows of " << classes << ", smoothed by " << smoothing);
  const Operation operation = [&](const Tensors& x) {
    return ops::cross_entropy(x[0], spread_labels(rows, classes, x[0]), smoothing);
  };
  check_cuda_kernels(operation, {normal({rows, classes}, 4) + 50}, 1,
                     {kernels::CrossEntropyTask::kName, kernels::CrossEntropyBackwardTask::kName});
}

TEST_CASE("cross entropy on a GPU takes logits of minus infinity, and keeps nan", "[cuda]") {
  const at::Device device = cuda_device();
  const at::Tensor logits = at::ones({1, 300}) * -INFINITY;
  logits.narrow(1, 298, 2).fill_(7);
  const Operation operation = [](const Tensors& x) { return ops::cross_entropy(x[0], spread_labels(1, 300, x[0]), 0); };
  const Tensors found = result_and_gradients(operation, {logits.to(device)});
  CHECK(std::abs(found[0].item<double>() - std::log(2)) < 1e-6);
  CHECK(found[1].cpu().count_nonzero().item<int64_t>() == 2);
  logits[0][5] = NAN;
  CHECK(std::isnan(operation({logits.to(device)}).item<double>()));
}

TEST_CASE("an output layer with cross entropy on a GPU matches its twin", "[cuda]") {
  const auto [rows, classes] = generate_odd_size();
  const bool tied = GENERATE(false, true);
  const Operation operation = [&](const Tensors& x) {
    return ops::linear_cross_entropy(x[0], projection_for(x[0], x[1], x[2], tied), spread_labels(rows, classes, x[0]),
                                     0.1);
  };
  check_cuda_kernels(
      operation,
      {normal({rows, 6}), tied ? normal({classes, 6}) : normal({6, classes}), tied ? at::Tensor() : normal({classes})},
      1, {kernels::CrossEntropyTask::kName});
}

TEST_CASE("the CUDA kernel for an embedding's gradient matches its twin", "[cuda]") {
  const auto [rows, width] = generate_odd_size();
  // One label for all rows, or a label that none has.
  const int64_t classes = GENERATE(1, 9);
  const Operation operation = [&](const Tensors& x) {
    return ops::embedding(spread_labels(rows, classes, x[0]), x[0]);
  };
  check_cuda_kernels(operation, {normal({classes + 1, width})}, 1, {kernels::LabelSumsTask::kName});
}

TEST_CASE("a batch without rows gives zeros on a GPU", "[cuda]") {
  const at::Device device = cuda_device();
  const Operation operation = [](const Tensors& x) {
    const at::Tensor labels = spread_labels(0, 17, x[0]);
    const at::Tensor stream = x[0] + ops::embedding(labels, x[1]);
    const ops::Projection projection = projection_for(stream, x[1], x[2]);
    ops::NextNorm next{{x[2], x[2], 1e-6, true}};
    const at::Tensor sum = ops::feed_forward(stream, {projection, projection}, {stream, {0.1, false, 1}, 1, &next});
    return ops::linear_cross_entropy(next.of(sum), projection, labels, 0.1);
  };
  for (const at::Tensor& x : result_and_gradients(
           operation, {normal({0, 17}).to(device), normal({17, 17}).to(device), normal({17}).to(device)})) {
    CHECK(x.cpu().count_nonzero().item<int64_t>() == 0);
  }
}

}  // namespace
}  // namespace rtrain::test
