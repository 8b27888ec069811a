#include "nn/layers/positions.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>

#include "base/error.h"
#include "ops/sinusoids.h"

namespace rtrain {
namespace {

constexpr const char* kSinusoidalPositions = "sinusoidal_positional_encoding";
constexpr const char* kLearnedPositions = "learned_positional_encoding";

double read_base(const Options& options) {
  const double base = options.get("base", ops::kSinusoidBase);
  if (!(base > 1 && std::isfinite(base))) {
    throw options.error("base", "{} is not a possible base; use a finite number above 1", base);
  }
  return base;
}

ops::FrequencyScaling read_scaling(const Options& options) {
  using enum ops::FrequencyScaling::Kind;
  constexpr double kLeast = 1e-9;
  constexpr double kMost = 1e9;
  const std::string type = options.choice("type", {"linear", "llama3", "yarn"});
  ops::FrequencyScaling scaling{.factor = options.between("factor", kLeast, kMost)};
  if (type == "linear") {
    return scaling;
  }
  scaling.kind = type == "yarn" ? yarn : llama3;
  scaling.original_length = static_cast<double>(options.at_least("original_length", 1));
  scaling.few_turns = options.between("few_turns", kLeast, kMost, 1.0);
  scaling.many_turns = options.between("many_turns", kLeast, kMost, scaling.kind == yarn ? 32.0 : 4.0);
  if (scaling.many_turns <= scaling.few_turns) {
    throw options.error("many_turns", "must be above few_turns, which is {}", scaling.few_turns);
  }
  if (scaling.kind == yarn) {
    scaling.truncate = options.get("truncate", true);
    scaling.amplitude = options.between("amplitude", kLeast, kMost, 1 + 0.1 * std::log(std::max(scaling.factor, 1.0)));
  }
  return scaling;
}

std::string read_positions_class(const Options& parent) {
  return parent.find("pos_enc")
             ? parent.child("pos_enc").choice("class", {kSinusoidalPositions, kLearnedPositions}, kSinusoidalPositions)
             : kSinusoidalPositions;
}

}  // namespace

AbsolutePositions::AbsolutePositions(const Options& parent, int64_t dim, bool on_by_default)
    : Module(read_positions_class(parent)),
      dim_(dim),
      enabled_(parent.has("pos_enc") ? parent.find("pos_enc").has_value() : on_by_default) {
  if (class_name() == kLearnedPositions) {
    learned_ = add_parameter("weight", {parent.child("pos_enc").at_least("max_length", 1), dim}, init::glorot());
  } else if (enabled_ && dim % 2 != 0) {
    throw parent.error("pos_enc", "sines and cosines cannot fill the odd size {}; use an even size or pos_enc: null",
                       dim);
  } else if (parent.find("pos_enc")) {
    base_ = read_base(parent.child("pos_enc"));
  }
}

at::Tensor AbsolutePositions::add_to(const Sequences& x, double scale) const {
  return add_to(x.values, enabled_ ? x.layout->positions() : at::Tensor(), x.layout->max_length(), scale);
}

at::Tensor AbsolutePositions::add_to(const at::Tensor& x, const at::Tensor& positions, int64_t longest,
                                     double scale) const {
  if (!enabled_) {
    return scale == 1 ? x : x * scale;
  }
  if (learned_ != nullptr && longest > learned_->shape[0]) {
    throw Error(
        "a sequence of {} frames is longer than the {} positions that {} has learned; shorten it, or raise "
        "max_length for a new model",
        longest, learned_->shape[0], path());
  }
  const ops::Frequencies frequencies = {
      .count = dim_ / 2, .divisor = std::max<int64_t>(dim_ / 2 - 1, 1), .base = base_};
  const at::Tensor& table =
      learned_ != nullptr ? learned_->value : ops::sinusoids(frequencies, longest, x.device(), x.scalar_type());
  return table.index_select(0, positions).to(x.scalar_type()).add_(x, scale);
}

ops::Rotary read_rotary(const Options& options, int64_t num_heads, int64_t head_dim) {
  ops::Rotary rotary;
  rotary.base = read_base(options);
  if (options.find("scaling")) {
    rotary.scaling = read_scaling(options.child("scaling"));
  }
  if (options.find("max_length")) {
    rotary.max_length = options.at_least("max_length", 1);
  }
  rotary.interleaved = options.choice("pairing", {"interleaved", "halves"}, "interleaved") == "interleaved";
  // The small addend keeps a product such as 0.58 * 100 from being rounded down to 57.
  const auto turned =
      static_cast<int64_t>(options.between("fraction", 0, 1, 1.0) * static_cast<double>(head_dim) + 1e-6);
  if (turned == 0 || turned % 2 != 0) {
    throw InputError(
        "{}: rotary positions turn pairs of features, but {} heads have {} each to turn; make that number even and at "
        "least 2",
        options.find("fraction") ? options.where("fraction") : options.setting().where(), num_heads, turned);
  }
  rotary.pairs = turned / 2;
  return rotary;
}

RelativeBias::RelativeBias(const Options& options, int64_t num_heads, bool causal)
    : Module("relative_bias"),
      buckets_{options.at_least("num_buckets", 4, 32), options.at_least("max_distance", 1, 128), causal},
      weight_(add_parameter("weight", {buckets_.count, num_heads}, init::zeros())) {
  if (const int64_t exact = buckets_.per_direction() / 2; buckets_.max_distance <= exact) {
    throw options.error("max_distance",
                        "the first {} distances have a bucket each; use more than that, or fewer buckets", exact);
  }
}

int64_t RelativeBias::Buckets::of(int64_t distance) const {
  const int64_t first = distance > 0 && !causal ? per_direction() : 0;
  const int64_t length = causal ? std::max<int64_t>(-distance, 0) : std::abs(distance);
  const int64_t exact = per_direction() / 2;
  if (length < exact) {
    return first + length;
  }
  const auto octaves_to = [exact](int64_t x) { return std::log2(static_cast<double>(x) / static_cast<double>(exact)); };
  const double share = octaves_to(length) / octaves_to(max_distance);
  // The small addend puts a distance on the border into the upper bucket, however the logarithms round.
  const auto beyond = static_cast<int64_t>(share * static_cast<double>(per_direction() - exact) + 1e-9);
  return first + std::min(exact + beyond, per_direction() - 1);
}

at::Tensor RelativeBias::for_keys(const Layout& keys) const {
  const std::string name = fmt::format("buckets {} {} {}", buckets_.count, buckets_.max_distance, buckets_.causal);
  const at::Tensor& by_distance = keys.index(name, [buckets = buckets_](const Layout& layout) {
    const int64_t longest = std::max<int64_t>(layout.max_length(), 1);
    std::vector<int64_t> result;
    result.reserve(2 * longest - 1);
    for (int64_t distance = 1 - longest; distance < longest; ++distance) {
      result.push_back(buckets.of(distance));
    }
    return result;
  });
  return weight_->value.index_select(0, by_distance).t().contiguous();
}

class RelativePositions::LearnedCodes final : public Module {
 public:
  LearnedCodes(int64_t clipping, int64_t dim)
      : Module("learned_relative_positional_encoding"),
        clipping_(clipping),
        table_(add_parameter("pos_emb", {2 * clipping + 1, dim}, init::zeros())) {}

  at::Tensor rows_for(const at::Tensor& distances) const {
    return table_->value.index_select(0, distances.clamp(-clipping_, clipping_) + clipping_);
  }

 private:
  int64_t clipping_;
  const Parameter* table_;
};

RelativePositions::RelativePositions(const Options& options, int64_t dim, int64_t num_heads, int64_t head_dim)
    : Module("rel_pos_self_attention"), dropout_{read_dropout_rate(options, "pos_emb_dropout", 0)} {
  if (options.get("with_pos_bias", true)) {
    bias_u_ = add_parameter("pos_bias_u", {num_heads, head_dim}, init::glorot());
    bias_v_ = add_parameter("pos_bias_v", {num_heads, head_dim}, init::glorot());
  }

  const int64_t table_dim = options.get("separate_pos_emb_per_head", true) ? num_heads * head_dim : head_dim;
  code_dim_ = table_dim;
  if (options.get("with_linear_pos", true)) {
    code_dim_ = dim;
    linear_pos_ = add_child("linear_pos", std::make_unique<Linear>(dim, table_dim, false));
  }

  const int64_t clipping = options.at_least("learnable_pos_emb_clipping", 0, 16);
  if (options.get("learnable_pos_emb", false)) {
    learned_ = add_child("learned_pos_emb", std::make_unique<LearnedCodes>(clipping, code_dim_));
  } else if (options.find("learnable_pos_emb_clipping")) {
    throw options.error("learnable_pos_emb_clipping", "has no effect without learnable_pos_emb: true");
  } else if (code_dim_ % 2 != 0) {
    throw options.error("learnable_pos_emb",
                        "sines and cosines cannot fill the odd size {}; use an even size or learnable_pos_emb: true",
                        code_dim_);
  }
}

ops::RelativePositions RelativePositions::for_sequences(const Layout& layout, Context& context) const {
  const int64_t longest = std::max<int64_t>(layout.max_length(), 1);
  const at::Tensor code = dropout_(codes(longest, layout.device(), context.compute_type), context);

  ops::RelativePositions result = {.table = linear_pos_ != nullptr ? linear_pos_->forward(code, context) : code};
  if (bias_u_ != nullptr) {
    result.bias_u = bias_u_->value;
    result.bias_v = bias_v_->value;
  }
  return result;
}

at::Tensor RelativePositions::codes(int64_t longest, at::Device device, at::ScalarType type) const {
  if (learned_ != nullptr) {
    return learned_->rows_for(at::arange(1 - longest, longest, at::TensorOptions(device).dtype(at::kLong))).to(type);
  }
  return ops::signed_sinusoids({.count = code_dim_ / 2, .divisor = code_dim_ / 2}, longest, device, type);
}

}  // namespace rtrain
