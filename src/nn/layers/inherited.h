#pragma once

#include <optional>
#include <string>

#include "config/options.h"
#include "graph/node.h"
#include "nn/layers/dropout.h"
#include "nn/layers/functions.h"

namespace rtrain {

// What a sub-module takes from its parent unless it sets it itself. A parent fills in its defaults, reads its own
// options over them and passes the result down:
//   Inherited::defaults(dim, 4, behavior).with_layer_options(options).with_ff_options(options)
struct Inherited {
  int64_t dim = 0;
  int64_t num_heads = 0;
  Dropout dropout{};
  double att_dropout = 0;
  std::optional<int64_t> ff_dim{};
  std::optional<Function> ff_activation{};
  // Where num_heads was set, or would be, for messages.
  std::string num_heads_where{};

  // Both dropout rates are 0.1.
  static Inherited defaults(int64_t dim, int64_t num_heads, const Behavior& behavior);

  // Reads num_heads and att_dropout.
  Inherited with_attention_options(const Options& options) const;
  // Reads those and dropout.
  Inherited with_layer_options(const Options& options) const;
  // Reads ff_dim and ff_activation.
  Inherited with_ff_options(const Options& options) const;
};

// These take the options of an encoder or decoder. They warn of each one that it only hands down, if every sub-module
// that would inherit it states its own.
void warn_of_shadowed_conformer_options(const Options& options);
void warn_of_shadowed_transformer_options(const Options& options, bool in_decoder);

}  // namespace rtrain
