#include "ops/kv_cache.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <array>

#include "kernels/cpu/attention.h"
#include "ops/attention_task.h"
#include "ops/cuda_path.h"
#include "ops/paths.h"
#include "ops/plain_attention.h"
#include "ops/run_task.h"

namespace rtrain::ops {
namespace {

void check_cached_queries(const Heads& q, const CacheLookup& lookup, const Attention& settings, at::ScalarType type) {
  TORCH_CHECK(settings.dropout.rate == 0 && !settings.relative.table.defined(),
              "attention over a cache has neither dropout nor a table of relative positions");
  check_settings(settings, lookup.keys->max_length());
  check_heads(q, lookup.queries->rows(), settings.heads, settings.head_dim, type);
}

// A short search with a prompt, a change of ancestors, and a memory.
std::vector<at::Tensor> cached_attention_trial(const at::TensorOptions& options) {
  const Attention plain = {.heads = 2, .kv_heads = 1, .head_dim = 16, .scale = 1};
  Attention causal = plain;
  causal.window = AttentionWindow::causal();
  causal.rotary = Rotary{.pairs = 4};
  causal.distance_bias = trial_input({2, 41}, options, 0);
  CacheSlots slots(2);
  KvCache cache;
  std::vector<at::Tensor> results;
  for (const Lengths& counts : {Lengths{2, 18}, Lengths{1, 1}}) {
    const CacheLookup lookup = slots.extend(Layout::make(counts, options.device()));
    const at::Tensor q = trial_input({lookup.queries->rows(), 32}, options, 1);
    const at::Tensor kv = trial_input({lookup.queries->rows(), 32}, options, 2);
    results.push_back(cache.append_and_attend(Qkv::with_fused_kv(q, kv), lookup, causal));
    slots.select({1, 1});
  }
  const CacheLookup of_memory = CacheLookup::of_memory(*Layout::make({2, 5}, options.device()), {1, 2});
  results.push_back(
      KvCache(trial_input({7, 32}, options, 3)).attend(trial_input({3, 32}, options, 4), of_memory, plain));
  return results;
}

const CudaPath kCachedAttentionPath("cached attention", &cached_attention_trial);

bool has_cache_kernel(const at::Tensor& q, const Attention& settings) {
  return takes_fast_path(q) ||
         (settings.head_dim <= kernels::CachedAttentionTask::kLargestCudaHead && kCachedAttentionPath.takes(q));
}

}  // namespace

at::Tensor KvCache::append_and_attend(const Qkv& qkv, const CacheLookup& lookup, const Attention& settings) {
  const at::Tensor& q = qkv.q.projection;
  const at::ScalarType type = pages_.empty() ? q.scalar_type() : pages_[0].scalar_type();
  check_cached_queries(qkv.q, lookup, settings, type);
  check_heads(qkv.k, q.size(0), settings.kv_heads, settings.head_dim, type);
  check_heads(qkv.v, q.size(0), settings.kv_heads, settings.head_dim, type);
  while (pages_.size() < lookup.page_sizes.size()) {
    add_page(q.new_empty({lookup.page_sizes[pages_.size()], settings.kv_heads * 2 * settings.head_dim}));
  }
  if (has_cache_kernel(q, settings)) {
    // Prompts at the start of a search see only each other's keys.
    if (q.is_cuda() && lookup.queries->max_length() > CacheLookup::kManyQueries &&
        lookup.queries->rows() == lookup.keys->rows()) {
      run_kernel(qkv, {}, lookup, settings);
      return attention(qkv, lookup.queries, lookup.queries, settings);
    }
    return fast_attend(qkv, lookup, settings);
  }

  SplitHeads heads = split_heads(qkv, settings.head_dim);
  if (settings.rotary) {
    heads.q = rotate(heads.q, lookup.positions, lookup.keys->max_length(), *settings.rotary);
    heads.k = rotate(heads.k, lookup.positions, lookup.keys->max_length(), *settings.rotary);
  }
  const at::Tensor frames = at::stack({heads.k, heads.v}, 2).flatten(1);
  for (const auto& [page, rows, places] : lookup.query_indices()) {
    pages_[page].index_copy_(0, rows, frames.index_select(0, places));
  }
  return plain_attend(heads.q, lookup, settings);
}

at::Tensor KvCache::attend(const at::Tensor& q, const CacheLookup& lookup, const Attention& settings) const {
  TORCH_CHECK(!settings.uses_positions(), "cross-attention cannot compare positions");
  const at::Tensor& page = pages_.at(0);
  check_cached_queries({q}, lookup, settings, page.scalar_type());
  check_heads({page, 0, 2}, page.size(0), settings.kv_heads, settings.head_dim, page.scalar_type());
  if (lookup.all_queries) {
    return attention(Qkv::with_fused_kv(q, page), lookup.all_queries, lookup.all_keys, settings);
  }
  return has_cache_kernel(q, settings)
             ? fast_attend({{q}, {}, {}}, lookup, settings)
             : plain_attend(q.unflatten(1, {settings.heads, settings.head_dim}), lookup, settings);
}

void KvCache::add_page(at::Tensor page) {
  TORCH_INTERNAL_ASSERT(pages_.size() < kernels::CachedAttentionTask::kMostPages);
  pages_.push_back(std::move(page));
}

void KvCache::run_kernel(const Qkv& qkv, const at::Tensor& result, const CacheLookup& lookup,
                         const Attention& settings) const {
  std::array<kernels::Floats, kernels::CachedAttentionTask::kMostPages> pages;
  std::ranges::transform(pages_, pages.begin(), &values_of);
  const at::Device device = qkv.q.projection.device();
  const CacheLookup::OnDevice& on_device = lookup.on_device;
  kernels::CachedAttentionTask task = {
      .attention = device.is_cpu()
                       ? attention_task(settings, *lookup.queries, *lookup.keys)
                       : attention_task(settings, *lookup.keys, on_device.query_offsets, on_device.key_offsets),
      .rows = attention_rows(qkv, result, settings.head_dim),
      .pages = std::ssize(pages_),
      .queries = lookup.queries->rows(),
      .sequence_of_query = on_device.sequence_of_query,
      .most_keys = lookup.keys->max_length()};
  task.attention.cache = {pages.data(), device.is_cpu() ? lookup.slots.data() : on_device.slots};
  run_task(task, device);
}

at::Tensor KvCache::fast_attend(const Qkv& qkv, const CacheLookup& lookup, const Attention& settings) const {
  at::Tensor result = qkv.q.projection.new_empty({lookup.queries->rows(), settings.heads * settings.head_dim});
  run_kernel(qkv, result, lookup, settings);
  return result;
}

at::Tensor KvCache::plain_attend(const at::Tensor& q, const CacheLookup& lookup, const Attention& settings) const {
  // ATen cannot attend through indices, so the rows of this step are gathered first.
  const std::vector<CacheLookup::PageIndex>& indices = lookup.key_indices();
  at::Tensor frames;
  if (indices.size() == 1) {
    frames = pages_[indices[0].page].index_select(0, indices[0].rows);
  } else {
    frames = q.new_empty({lookup.keys->rows(), settings.kv_heads * 2 * settings.head_dim});
    for (const auto& [page, rows, places] : indices) {
      frames.index_copy_(0, places, pages_[page].index_select(0, rows));
    }
  }
  const std::vector<at::Tensor> parts = frames.unflatten(1, {settings.kv_heads, 2, settings.head_dim}).unbind(2);
  return plain_attention({q, parts[0], parts[1]}, *lookup.queries, *lookup.keys, settings);
}

}  // namespace rtrain::ops
