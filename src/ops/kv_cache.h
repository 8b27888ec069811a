#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "ops/attention.h"
#include "ops/cache_slots.h"

namespace rtrain::ops {

// The keys and values of one attention layer during a search, in pages [slots, kv_heads * 2 * d] that are allocated
// once and never moved. No gradients flow through it, and it takes neither dropout nor `Attention::relative`.
class KvCache {
 public:
  // For self-attention: empty at first.
  KvCache() = default;
  // For cross-attention: one page, in which each head's key is followed by its value.
  explicit KvCache(const at::Tensor& keys_and_values) { add_page(keys_and_values.contiguous()); }

  // Stores the key and value of each query in its slot, and then attends.
  at::Tensor append_and_attend(const Qkv& qkv, const CacheLookup& lookup, const Attention& settings);
  // Attends to what is stored already, without regard to positions.
  at::Tensor attend(const at::Tensor& q, const CacheLookup& lookup, const Attention& settings) const;

 private:
  void add_page(at::Tensor page);
  // An undefined result only stores the keys and values.
  void run_kernel(const Qkv& qkv, const at::Tensor& result, const CacheLookup& lookup, const Attention& settings) const;
  at::Tensor fast_attend(const Qkv& qkv, const CacheLookup& lookup, const Attention& settings) const;
  at::Tensor plain_attend(const at::Tensor& q, const CacheLookup& lookup, const Attention& settings) const;

  std::vector<at::Tensor> pages_;
};

}  // namespace rtrain::ops
