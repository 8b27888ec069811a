#include "nn/layers/attention_options.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace rtrain {

int64_t even_head_dim(const Inherited& sizes) {
  if (sizes.dim % sizes.num_heads != 0) {
    throw InputError("{}: {} heads cannot share the size {} evenly; use a divisor of {}", sizes.num_heads_where,
                     sizes.num_heads, sizes.dim, sizes.dim);
  }
  return sizes.dim / sizes.num_heads;
}

ops::Attention read_heads(const Options& options, int64_t num_heads, int64_t head_dim) {
  const int64_t kv_heads = options.at_least("num_kv_heads", 1, num_heads);
  if (num_heads % kv_heads != 0) {
    throw options.error("num_kv_heads", "{} heads cannot share {} heads of keys and values evenly; use a divisor of {}",
                        num_heads, kv_heads, num_heads);
  }
  const std::optional<double> scale = options.maybe<double>("scale");
  if (scale && !(*scale > 0 && std::isfinite(*scale))) {
    throw options.error("scale", "{} is not a possible scale; use a finite positive number", *scale);
  }
  return {.heads = num_heads, .kv_heads = kv_heads, .head_dim = head_dim, .scale = scale};
}

ops::AttentionWindow read_window(const Options& options, bool causal) {
  using Window = ops::AttentionWindow;
  const Options window = options.child_or_empty("window");
  const auto read = [&](const char* key, int64_t least, int64_t fallback) {
    return std::min(window.at_least(key, least, fallback), Window::kUnlimited);
  };
  const int64_t chunk_size = read("chunk_size", 1, 1);
  // Chunks are for streaming, where nothing after a chunk is seen unless the config asks for it.
  const bool ends_with_chunk = causal || window.find("chunk_size").has_value();
  const Window result = {.left = read("left", 0, Window::kUnlimited),
                         .right = read("right", 0, ends_with_chunk ? 0 : Window::kUnlimited),
                         .chunk_size = chunk_size};
  if (causal && !result.is_causal()) {
    throw window.error(result.right > 0 ? "right" : "chunk_size",
                       "causal attention sees no later frame; remove this, or use attention that is not causal");
  }
  return result;
}

}  // namespace rtrain
