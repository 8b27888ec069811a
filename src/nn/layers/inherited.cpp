#include "nn/layers/inherited.h"

namespace rtrain {

Inherited Inherited::defaults(int64_t dim, int64_t num_heads, const Behavior& behavior) {
  return {.dim = dim, .num_heads = num_heads, .dropout = {0.1, behavior.dropout_broadcast}, .att_dropout = 0.1};
}

Inherited Inherited::with_attention_options(const Options& options) const {
  Inherited result = *this;
  result.num_heads = options.at_least("num_heads", 1, num_heads);
  if (num_heads_where.empty() || options.has("num_heads")) {
    result.num_heads_where = options.where("num_heads");
  }
  result.att_dropout = read_dropout_rate(options, "att_dropout", att_dropout);
  return result;
}

Inherited Inherited::with_layer_options(const Options& options) const {
  Inherited result = with_attention_options(options);
  result.dropout.rate = read_dropout_rate(options, "dropout", dropout.rate);
  return result;
}

Inherited Inherited::with_ff_options(const Options& options) const {
  Inherited result = *this;
  if (options.find("ff_dim")) {
    result.ff_dim = options.at_least("ff_dim", 1);
  }
  if (options.find("ff_activation")) {
    result.ff_activation = Function::read(options, "ff_activation", Function());
  }
  return result;
}

}  // namespace rtrain
