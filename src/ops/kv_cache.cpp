#include "ops/kv_cache.h"

#include <ATen/ops/stack.h>

#include "kernels/cpu/attention.h"
#include "ops/attention_task.h"
#include "ops/paths.h"
#include "ops/plain_attention.h"

namespace rtrain::ops {
namespace {

void check_cached_queries(const Heads& q, const CacheLookup& lookup, const Attention& settings, at::ScalarType type) {
  TORCH_CHECK(settings.dropout.rate == 0 && !settings.relative.table.defined(),
              "attention over a cache has neither dropout nor a table of relative positions");
  check_settings(settings, lookup.keys->max_length());
  check_heads(q, lookup.queries->rows(), settings.heads, settings.head_dim, type);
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
  if (takes_fast_path(q)) {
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
  return takes_fast_path(q) ? fast_attend({{q}, {}, {}}, lookup, settings)
                            : plain_attend(q.unflatten(1, {settings.heads, settings.head_dim}), lookup, settings);
}

void KvCache::add_page(at::Tensor page) {
  page_addresses_.emplace_back(page.data_ptr(), page.scalar_type() == at::kBFloat16 ? kernels::FloatType::bfloat16
                                                                                    : kernels::FloatType::float32);
  pages_.push_back(std::move(page));
}

at::Tensor KvCache::fast_attend(const Qkv& qkv, const CacheLookup& lookup, const Attention& settings) const {
  const at::Tensor& q = qkv.q.projection;
  at::Tensor result = q.new_empty({q.size(0), settings.heads * settings.head_dim});
  kernels::AttentionTask task = attention_task(settings, *lookup.queries, *lookup.keys);
  task.cache = {page_addresses_.data(), lookup.slots.data()};
  const kernels::AttentionRows rows = attention_rows(qkv, result, settings.head_dim);
  if (qkv.k.projection.defined()) {
    kernels::append_to_cache(task, rows);
  }
  kernels::attend(task, rows);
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
