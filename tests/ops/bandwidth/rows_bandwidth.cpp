#include <ATen/ops/arange.h>

#include <catch2/catch_test_macros.hpp>

#include "kernels/activation.h"
#include "kernels/cross_entropy.h"
#include "kernels/norm.h"
#include "kernels/optimizer.h"
#include "kernels/rows.h"
#include "ops/bandwidth/bandwidth.h"
#include "ops/cross_entropy.h"
#include "ops/labels.h"
#include "ops/linear.h"
#include "ops/norm.h"
#include "ops/optimizer_kernels.h"

namespace rtrain::test {
namespace {

// The sizes of GPT-2 with 32 sequences of 1,024 positions.
struct LanguageModelBench : Bandwidth {
  int64_t rows = size(32768, 4);
  int64_t dim = size(768, 16);
  int64_t classes = size(50257, 21);

  at::Tensor activations(int64_t width) const { return random({rows, width}).requires_grad_(); }
  at::Tensor parameter(at::IntArrayRef sizes) const { return random(sizes, at::kFloat).requires_grad_(); }
  ops::Projection projection(int64_t in, int64_t out) const {
    ops::Projection result = ops::Projection::from_float32(parameter({in, out}), at::kBFloat16);
    result.bias = parameter({out});
    return result;
  }
  at::Tensor labels(int64_t count) const { return at::arange(count).square().remainder(classes).to(device()); }
};

TEST_CASE("layer norm, 32,768 x 768", "[cuda][bandwidth]") {
  const LanguageModelBench bench;
  const at::Tensor x = bench.activations(bench.dim), scale = bench.parameter({bench.dim});
  bench.measure({{kernels::NormTask::kName, 4 * x.numel()}, {kernels::NormBackwardTask::kName, 6 * x.numel()}},
                [&] { Bandwidth::backward(ops::layer_norm(x, scale, {}, 1e-6), {x, scale}); });
}

TEST_CASE("bias, dropout, residual and layer norm, 32,768 x 768", "[cuda][bandwidth]") {
  const LanguageModelBench bench;
  const at::Tensor x = bench.activations(bench.dim);
  const ops::Projection projection = bench.projection(bench.dim, bench.dim);
  const ops::Norm norm{bench.parameter({bench.dim}), bench.parameter({bench.dim}), 1e-6, true};
  bench.measure({{kernels::NormTask::kName, 8 * x.numel()}, {kernels::NormBackwardTask::kName, 10 * x.numel()}}, [&] {
    ops::NextNorm next{norm};
    const at::Tensor sum = ops::linear(x, projection, {x, {0.1, false, 1}, 1, &next});
    Bandwidth::backward(sum.add(next.of(sum)), {x});
  });
}

TEST_CASE("bias, gelu, dropout and residual, 32,768 x 3,072", "[cuda][bandwidth]") {
  const LanguageModelBench bench;
  const at::Tensor x = bench.activations(bench.dim);
  const ops::FeedForward block{bench.projection(bench.dim, 4 * bench.dim),
                               bench.projection(4 * bench.dim, bench.dim),
                               ops::Activation::gelu,
                               {},
                               {0.1, false, 1}};
  bench.measure({{kernels::ActivationTask::kName, 4 * 4 * x.numel()},
                 {kernels::ActivationBackwardTask::kName, 8 * 4 * x.numel()},
                 {kernels::ResidualTask::kName, 6 * x.numel()},
                 {kernels::MaskedSumsTask::kName, 4 * x.numel()}},
                [&] { Bandwidth::backward(ops::feed_forward(x, block, {x, {0.1, false, 2}}), {x}); });
}

TEST_CASE("cross entropy from logits, 4,096 x 50,257", "[cuda][bandwidth]") {
  const LanguageModelBench bench;
  const at::Tensor logits = bench.random({bench.size(4096, 4), bench.classes}).requires_grad_();
  const at::Tensor targets = bench.labels(logits.size(0));
  bench.measure({{kernels::CrossEntropyTask::kName, 2 * logits.numel()},
                 {kernels::CrossEntropyBackwardTask::kName, 4 * logits.numel()}},
                [&] { Bandwidth::backward(ops::cross_entropy(logits, targets, 0.1), {logits}); });
}

TEST_CASE("cross entropy with its gradient in place, 4,096 x 50,257", "[cuda][bandwidth]") {
  const LanguageModelBench bench;
  const at::Tensor x = bench.random({bench.size(4096, 4), bench.dim}).requires_grad_();
  const at::Tensor targets = bench.labels(x.size(0));
  const ops::Projection tied{.weight = bench.random({bench.classes, bench.dim}), .transposed = true};
  bench.measure({{kernels::CrossEntropyTask::kName, 4 * x.size(0) * bench.classes}},
                [&] { ops::linear_cross_entropy(x, tied, targets, 0.1); });
}

TEST_CASE("an embedding's gradient, 32,768 x 768", "[cuda][bandwidth]") {
  const LanguageModelBench bench;
  const at::Tensor table = bench.parameter({bench.classes, bench.dim}), labels = bench.labels(bench.rows);
  const int64_t distinct = labels.cpu().bincount().count_nonzero().item<int64_t>();
  bench.measure({{kernels::LabelSumsTask::kName, 4 * (bench.rows + distinct) * bench.dim}},
                [&] { Bandwidth::backward(ops::embedding(labels, table), {table}); });
}

TEST_CASE("clipping and AdamW with a moving average and a bfloat16 copy, 48 x 2,359,296", "[cuda][bandwidth]") {
  const LanguageModelBench bench;
  const int64_t count = bench.size(48, 2), size = 4 * bench.dim * bench.dim;
  const auto number = [&](double value) { return bench.random({}, at::kFloat).fill_(value); };
  ops::AdamTensors tensors;
  for (int64_t i = 0; i < count; ++i) {
    for (std::vector<at::Tensor>* list : {&tensors.parameters, &tensors.gradients, &tensors.first_moments,
                                          &tensors.second_moments, &tensors.followers.averages}) {
      list->push_back(bench.random({size}, at::kFloat).abs_());
    }
    tensors.steps.push_back(number(0));
    tensors.followers.casts.push_back(bench.random({size}));
  }
  const at::Tensor one = number(1), zero = number(0);
  bench.measure({{kernels::ClipValuesTask::kName, 8 * count * size},
                 {kernels::GlobalNormTask::kName, 4 * count * size},
                 {kernels::AdamTask::kName, 38 * count * size}},
                [&] {
                  ops::clip_values(tensors.gradients, one);
                  ops::adam_update(tensors, {1e-3, 0.9, 0.98, 1e-8, 0.01, true}, ops::global_norm(tensors.gradients),
                                   zero);
                });
}

}  // namespace
}  // namespace rtrain::test
