#include <ATen/ops/arange.h>

#include <catch2/catch_test_macros.hpp>
#include <numeric>

#include "kernels/attention_tile.h"
#include "kernels/ctc_prefix.h"
#include "ops/attention.h"
#include "ops/bandwidth/bandwidth.h"
#include "ops/cuda_path.h"
#include "ops/kv_cache.h"
#include "ops/ngram_table.h"
#include "ops/paths.h"
#include "ops/top_k.h"
#include "ops/transfer.h"

namespace rtrain::test {
namespace {

TEST_CASE("relative attention, 64 x 400 frames, 8 heads of 64", "[cuda][bandwidth]") {
  const Bandwidth bench;
  const int64_t length = bench.size(400, 8);
  const LayoutPtr layout = Layout::make(Lengths(bench.size(64, 1), length), bench.device());
  const at::Tensor qkv = bench.random({layout->rows(), 3 * 512}).requires_grad_();
  const at::Tensor table = bench.random({2 * length - 1, 512}).requires_grad_();
  const at::Tensor bias = bench.random({8, 64}, at::kFloat);
  const ops::Attention settings = {
      .heads = 8, .kv_heads = 8, .head_dim = 64, .dropout = {.rate = 0.1}, .relative = {table, bias, bias}};
  const int64_t scores = layout->rows() * 8 * length;
  const int64_t bytes_of_q = layout->rows() * 512 * 2;
  // Padding reads 3 such arrays and writes 4, and backward one more of each. Packing reads 1 and 4, and writes 1 and 3.
  bench.measure(
      {{kernels::PadHeadsTask::kName, 16 * bytes_of_q},
       {kernels::PackHeadsTask::kName, 9 * bytes_of_q},
       {kernels::AttentionWeightsTask::kName, 8 * scores},
       {kernels::AttentionWeightsBackwardTask::kName, 12 * scores}},
      [&] { Bandwidth::backward(ops::attention(ops::Qkv::fused(qkv), layout, layout, settings), {qkv, table}); });
}

TEST_CASE("rotary positions, 65,536 x 12 heads of 64", "[cuda][bandwidth]") {
  const Bandwidth bench;
  const LayoutPtr layout = Layout::make(Lengths(bench.size(64, 1), bench.size(1024, 4)), bench.device());
  const at::Tensor x = bench.random({layout->rows(), 12, 64});
  bench.measure({{kernels::RotationTask::kName, 4 * x.numel()}},
                [&] { ops::rotate(x, layout->positions(), layout->max_length(), {.pairs = 32}); });
}

TEST_CASE("a step of decoding, 128 hypotheses x 512 keys, 12 heads of 64", "[cuda][bandwidth]") {
  const Bandwidth bench;
  const LayoutPtr keys = Layout::make(Lengths(bench.size(128, 2), bench.size(512, 4)), bench.device());
  const at::Tensor memory = bench.random({keys->rows(), 2 * 768});
  const at::Tensor q = bench.random({keys->size(), 768});
  const ops::KvCache cache(memory);
  const ops::CacheLookup lookup = ops::CacheLookup::of_memory(*keys, Lengths(keys->size(), 1));
  bench.measure({{kernels::CachedAttentionTask::kName, 2 * memory.numel()}},
                [&] { cache.attend(q, lookup, {.heads = 12, .kv_heads = 12, .head_dim = 64}); });
}

TEST_CASE("the best 12 of 1,536 x 32,000 labels", "[cuda][bandwidth]") {
  const Bandwidth bench;
  const at::Tensor logits = bench.random({bench.size(1536, 2), bench.size(32000, 100)});
  bench.measure({{kernels::TopKTask::kName, 2 * logits.numel()}}, [&] { ops::top_k(logits, 12, true); });
}

// The exponentials bound the first of these, and the length of the scan the second.
TEST_CASE("CTC prefix scores, 32 sources x 8 hypotheses x 250 frames x 5,000 labels", "[cuda][bandwidth]") {
  const Bandwidth bench;
  const LayoutPtr layout = Layout::make(Lengths(bench.size(32, 1), bench.size(250, 4)), bench.device());
  const at::Tensor logits = bench.random({layout->rows(), bench.size(5000, 9)});
  const at::Tensor log_sums = ops::log_sum_exp(logits);
  const at::Tensor columns = at::arange(logits.size(1), logits.options().dtype(at::kLong));
  const kernels::CtcFrames frames = {
      ops::matrix_of(logits), log_sums.const_data_ptr<double>(), layout->offsets_on_device().const_data_ptr<int64_t>(),
      layout->max_length(),   columns.const_data_ptr<int64_t>(), logits.size(1)};
  const int64_t count = 8 * layout->size();
  std::vector<int64_t> fields;
  for (int64_t row = 0; row < count; ++row) {
    fields.insert(fields.end(), {row, row / 8, 0, -1});
  }
  const at::Tensor table = to_device(fields, bench.device());
  const auto* hypotheses = static_cast<const kernels::CtcHypothesis*>(table.const_data_ptr());
  const at::Tensor groups = at::arange(0, count + 1, 8, columns.options());
  const at::Tensor prefixes = log_sums.new_empty({count, frames.prefix_size()});
  const at::Tensor scores = logits.new_empty({count, frames.labels}, at::kFloat);
  bench.measure(
      {{kernels::CtcScoresTask::kName, 2 * logits.numel() + 4 * scores.numel()},
       {kernels::CtcExtendTask::kName, 8 * prefixes.numel()}},
      [&] {
        ops::launch(kernels::CtcExtendTask{frames, nullptr, hypotheses, count, prefixes.mutable_data_ptr<double>()},
                    bench.device());
        ops::launch(
            kernels::CtcScoresTask{frames, prefixes.const_data_ptr<double>(), hypotheses,
                                   groups.const_data_ptr<int64_t>(), layout->size(), scores.mutable_data_ptr<float>()},
            bench.device());
      });
}

TEST_CASE("bigram scores, 768 x 32,000 labels", "[cuda][bandwidth]") {
  const Bandwidth bench;
  std::vector<int32_t> words(bench.size(32000, 300));
  std::iota(words.begin(), words.end(), 0);
  std::vector<std::vector<kernels::Ngram>> levels(2);
  for (const int32_t word : words) {
    levels[0].push_back({0, word, -2, 0});
    if (word % 100 == 0) {
      levels[1].push_back({0, word, -1, 0});
    }
  }
  const std::vector<kernels::NgramContext> contexts(bench.size(768, 2), {0, int32_t(levels[1].size()), -1});
  ops::NgramTable table(levels, words);
  bench.measure({{kernels::NgramScoresTask::kName, 4 * std::ssize(contexts) * std::ssize(words)}},
                [&] { table.scores(contexts, std::ssize(contexts), bench.device()); });
}

}  // namespace
}  // namespace rtrain::test
