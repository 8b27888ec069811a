#include "ops/attention.h"

#include <array>
#include <bit>
#include <cmath>

#include "kernels/cpu/attention.h"
#include "ops/attention_task.h"
#include "ops/differentiable.h"
#include "ops/paths.h"
#include "ops/plain_attention.h"

namespace rtrain::ops {
namespace {

// Autograd sees attention as a function of a list of tensors: the projections, each once, and then the four tensors
// of the positions. This is all the rest, so it holds no tensor and a backward pass may keep it.
class AttentionCall {
 public:
  // Fills `inputs` with that list.
  AttentionCall(const Qkv& qkv, LayoutPtr queries, LayoutPtr keys, Attention settings, Tensors& inputs)
      : queries_(std::move(queries)), keys_(std::move(keys)), settings_(std::move(settings)) {
    inputs = {{},
              {},
              {},
              std::move(settings_.distance_bias),
              std::move(settings_.relative.table),
              std::move(settings_.relative.bias_u),
              std::move(settings_.relative.bias_v)};
    const std::array<const Heads*, kProjections> all = {&qkv.q, &qkv.k, &qkv.v};
    for (size_t i = 0; i < kProjections; ++i) {
      const auto& [projection, part, parts] = *all[i];
      // A part that is used twice counts as two inputs, so that autograd adds its gradients.
      size_t input = 0;
      while (input < i && !(inputs[input].is_same(projection) && all[input]->parts == parts &&
                            (used_parts_[input] >> part & 1U) == 0)) {
        ++input;
      }
      inputs[input] = projection;
      used_parts_[input] |= 1U << part;
      places_[i] = {input, part, parts};
    }
    for (at::Tensor& input : inputs) {
      input = input.defined() ? input.contiguous() : input;
    }
  }

  at::Tensor forward(const Tensors& inputs) const {
    at::Tensor result = inputs[0].new_empty({queries_->rows(), settings_.heads * settings_.head_dim});
    kernels::attend(task(inputs), rows(inputs, result));
    return result;
  }

  Tensors backward(const at::Tensor& gradient, const Tensors& inputs) const {
    Tensors gradients(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const at::Tensor& x = inputs[i]; x.defined()) {
        gradients[i] = x.new_empty(x.sizes(), i < kProjections ? x.scalar_type() : at::kFloat);
        if (i < kProjections && std::popcount(used_parts_[i]) < places_[i].parts) {
          gradients[i].zero_();
        }
      }
    }
    const auto floats = [&](size_t i) { return static_cast<float*>(values_of(gradients[kProjections + i]).data); };
    kernels::attend_backward(task(inputs), rows(inputs, gradient), rows(gradients, gradient),
                             {floats(0), floats(1), floats(2), floats(3)});
    for (size_t i = kProjections; i < inputs.size(); ++i) {
      gradients[i] = inputs[i].defined() ? gradients[i].to(inputs[i].scalar_type()) : at::Tensor();
    }
    return gradients;
  }

 private:
  static constexpr size_t kProjections = 3;

  // Where q, k or v is found among the inputs.
  struct Place {
    size_t input;
    int64_t part;
    int64_t parts;
  };

  kernels::AttentionRows rows(const Tensors& tensors, const at::Tensor& result) const {
    const auto heads = [&](const Place& place) { return Heads{tensors[place.input], place.part, place.parts}; };
    return attention_rows({heads(places_[0]), heads(places_[1]), heads(places_[2])}, result, settings_.head_dim);
  }

  kernels::AttentionTask task(const Tensors& inputs) const {
    Attention settings = settings_;
    settings.distance_bias = inputs[kProjections];
    settings.relative = {inputs[kProjections + 1], inputs[kProjections + 2], inputs[kProjections + 3]};
    return attention_task(settings, *queries_, *keys_);
  }

  LayoutPtr queries_;
  LayoutPtr keys_;
  Attention settings_;
  std::array<Place, kProjections> places_{};
  // For each projection, a bit for each of its parts that is used.
  std::array<unsigned, kProjections> used_parts_{};
};

at::Tensor fast_attention(const Qkv& qkv, const LayoutPtr& queries, const LayoutPtr& keys, const Attention& settings) {
  Tensors inputs;
  const AttentionCall call(qkv, queries, keys, settings, inputs);
  return differentiable(inputs, [&]() -> ForwardResult {
    return {call.forward(inputs), inputs,
            [call](const at::Tensor& gradient, const Tensors& saved) { return call.backward(gradient, saved); }};
  });
}

}  // namespace

double Attention::score_scale() const { return scale.value_or(1 / std::sqrt(static_cast<double>(head_dim))); }

at::Tensor attention(const Qkv& qkv, const LayoutPtr& queries, const LayoutPtr& keys, const Attention& settings) {
  const at::ScalarType type = qkv.q.projection.scalar_type();
  check_settings(settings, keys->max_length());
  check_heads(qkv.q, queries->rows(), settings.heads, settings.head_dim, type);
  check_heads(qkv.k, keys->rows(), settings.kv_heads, settings.head_dim, type);
  check_heads(qkv.v, keys->rows(), settings.kv_heads, settings.head_dim, type);
  TORCH_CHECK(queries->size() == keys->size(), "attention needs as many sequences of queries as of keys");
  TORCH_CHECK(!settings.uses_positions() || queries == keys || queries->lengths() == keys->lengths(),
              "attention that compares positions needs as many queries as keys in each sequence");

  if (takes_fast_path(qkv.q.projection) && takes_fast_path(qkv.k.projection)) {
    return fast_attention(qkv, queries, keys, settings);
  }
  SplitHeads split = split_heads(qkv, settings.head_dim);
  if (settings.rotary) {
    split.q = rotate(split.q, queries->positions(), queries->max_length(), *settings.rotary);
    split.k = rotate(split.k, queries->positions(), queries->max_length(), *settings.rotary);
  }
  return plain_attention(split, *queries, settings.uses_positions() ? *queries : *keys, settings);
}

}  // namespace rtrain::ops
