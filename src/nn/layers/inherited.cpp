#include "nn/layers/inherited.h"

#include <algorithm>
#include <vector>

#include "base/notice.h"

namespace rtrain {
namespace {

// One place where an option can be stated, and the places that inherit from it.
struct Heir {
  Options options;
  const char* key;
  std::vector<Heir> heirs{};
};

// Warns of the shadowed options from here down. Gives the place of a key that hides what is handed down to here, or
// nothing if some module still takes it.
std::optional<std::string> find_shadow(const Heir& heir) {
  std::vector<std::optional<std::string>> below(heir.heirs.size());
  std::ranges::transform(heir.heirs, below.begin(), find_shadow);
  std::optional<std::string> shadow =
      below.empty() || std::ranges::count(below, std::optional<std::string>()) > 0 ? std::nullopt : below.front();
  if (!heir.options.find(heir.key)) {
    return shadow;
  }
  if (shadow) {
    warn_once("no_effect", "{}: has no effect, because it is replaced at {}", heir.options.where(heir.key), *shadow);
  }
  return heir.options.where(heir.key);
}

}  // namespace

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

void warn_of_shadowed_conformer_options(const Options& options) {
  const Options layer = options.child_or_empty("encoder_layer");
  const Options ff = layer.child_or_empty("ff");
  const auto check = [&](const char* key, std::vector<Heir> heirs) {
    find_shadow({options, key, {{layer, key, std::move(heirs)}}});
  };
  for (const char* key : {"conv_norm", "conv_kernel_size", "dropout"}) {
    check(key, {});
  }
  for (const char* key : {"num_heads", "att_dropout"}) {
    check(key, {{layer.child_or_empty("self_att"), key}});
  }
  check("ff_dim", {{ff, "ff_dim"}});
  check("ff_activation", {{ff, "activation"}});
}

void warn_of_shadowed_transformer_options(const Options& options, bool in_decoder) {
  const Options layer = options.child_or_empty("layer");
  find_shadow({options, "dropout", {{layer, "dropout"}, {options, "input_dropout"}}});
  for (const char* key : {"num_heads", "att_dropout"}) {
    std::vector<Heir> attentions = {{layer.child_or_empty("self_att"), key}};
    if (in_decoder && options.find("encoder")) {
      attentions.push_back({layer.child_or_empty("cross_att"), key});
    }
    find_shadow({options, key, {{layer, key, attentions}}});
  }
  if (in_decoder) {
    const Options ff = (layer.find("ff") ? layer : options).child_or_empty("ff");
    find_shadow({options, "ff_dim", {{layer, "ff_dim", {{ff, "ff_dim"}}}}});
    find_shadow({options, "ff_activation", {{layer, "ff_activation", {{ff, "activation"}}}}});
  }
}

}  // namespace rtrain
