#include "ops/attention.h"

#include <array>
#include <bit>
#include <cmath>
#include <span>

#include "kernels/cpu/attention.h"
#include "ops/attention_method.h"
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
  AttentionCall(const AttentionMethod& method, const Qkv& qkv, LayoutPtr queries, LayoutPtr keys, Attention settings,
                Tensors& inputs)
      : method_(&method), queries_(std::move(queries)), keys_(std::move(keys)), settings_(std::move(settings)) {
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

  // The result, and then what the backward pass needs beside the inputs.
  Tensors forward(const Tensors& inputs, bool trains) const { return method_->forward(job(inputs), trains); }

  // `saved` has the inputs, and then what forward() has kept.
  Tensors backward(const at::Tensor& gradient, const Tensors& saved) const {
    Tensors gradients(kInputs);
    for (size_t i = 0; i < kProjections; ++i) {
      if (const at::Tensor& x = saved[i]; x.defined()) {
        gradients[i] = x.new_empty(x.sizes());
        if (std::popcount(used_parts_[i]) < places_[i].parts) {
          gradients[i].zero_();
        }
      }
    }
    AttentionGradients found = {.qkv = qkv(gradients)};
    method_->backward(job(saved), gradient, std::span(saved).subspan(kInputs), found);
    const std::array all = {found.qkv.q.projection, found.qkv.k.projection, found.qkv.v.projection, found.distance_bias,
                            found.relative.table,   found.relative.bias_u,  found.relative.bias_v};
    for (size_t i = 0; i < kInputs; ++i) {
      gradients[i] = saved[i].defined() ? all[i].to(saved[i].scalar_type()) : at::Tensor();
    }
    return gradients;
  }

 private:
  static constexpr size_t kProjections = 3;
  static constexpr size_t kInputs = 7;

  // Where q, k or v is found among the inputs.
  struct Place {
    size_t input;
    int64_t part;
    int64_t parts;
  };

  Qkv qkv(const Tensors& tensors) const {
    const auto heads = [&](const Place& place) { return Heads{tensors[place.input], place.part, place.parts}; };
    return {heads(places_[0]), heads(places_[1]), heads(places_[2])};
  }

  AttentionJob job(const Tensors& inputs) const {
    AttentionJob job = {qkv(inputs), *queries_, *keys_, settings_};
    job.settings.distance_bias = inputs[kProjections];
    job.settings.relative = {inputs[kProjections + 1], inputs[kProjections + 2], inputs[kProjections + 3]};
    return job;
  }

  const AttentionMethod* method_;
  LayoutPtr queries_;
  LayoutPtr keys_;
  Attention settings_;
  std::array<Place, kProjections> places_{};
  // For each projection, a bit for each of its parts that is used.
  std::array<unsigned, kProjections> used_parts_{};
};

Tensors blocked_attention_forward(const AttentionJob& job, bool /*trains*/) {
  const auto& [qkv, queries, keys, settings] = job;
  const at::Tensor result = job.new_result();
  kernels::attend(attention_task(settings, queries, keys), attention_rows(qkv, result, settings.head_dim));
  return {result};
}

void blocked_attention_backward(const AttentionJob& job, const at::Tensor& gradient,
                                std::span<const at::Tensor> /*kept*/, AttentionGradients& found) {
  const auto& [qkv, queries, keys, settings] = job;
  const auto floats_like = [](const at::Tensor& x) { return x.defined() ? x.new_empty(x.sizes(), at::kFloat) : x; };
  const auto& [table, bias_u, bias_v] = settings.relative;
  found.distance_bias = floats_like(settings.distance_bias);
  found.relative = {floats_like(table), floats_like(bias_u), floats_like(bias_v)};
  kernels::attend_backward(attention_task(settings, queries, keys), attention_rows(qkv, gradient, settings.head_dim),
                           attention_rows(found.qkv, gradient, settings.head_dim),
                           {floats_of(found.distance_bias), floats_of(found.relative.table),
                            floats_of(found.relative.bias_u), floats_of(found.relative.bias_v)});
}

// Null for the plain path.
const AttentionMethod* attention_method_for(const AttentionJob& job) {
  static constexpr AttentionMethod kBlocked = {&blocked_attention_forward, &blocked_attention_backward};
  if (job.keys.rows() == 0) {
    return nullptr;
  }
  if (job.qkv.q.projection.is_cpu()) {
    return takes_fast_path(job.qkv.q.projection) ? &kBlocked : nullptr;
  }
  const AttentionMethod* flash = flash_attention_for(job);
  return flash != nullptr ? flash : tiled_attention_for(job);
}

at::Tensor fast_attention(const AttentionMethod& method, const Qkv& qkv, const LayoutPtr& queries,
                          const LayoutPtr& keys, const Attention& settings) {
  Tensors inputs;
  const AttentionCall call(method, qkv, queries, keys, settings, inputs);
  const bool trains = needs_gradient(inputs);
  return differentiable(inputs, [&]() -> ForwardResult {
    const Tensors outputs = call.forward(inputs, trains);
    Tensors saved = inputs;
    saved.insert(saved.end(), outputs.begin() + 1, outputs.end());
    return {outputs[0], std::move(saved),
            [call](const at::Tensor& gradient, const Tensors& tensors) { return call.backward(gradient, tensors); }};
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

  // With one layout for both, its indices are sent to the device only once.
  const LayoutPtr& key_layout = settings.uses_positions() ? queries : keys;
  if (const AttentionMethod* method = attention_method_for({qkv, *queries, *key_layout, settings})) {
    return fast_attention(*method, qkv, queries, key_layout, settings);
  }
  SplitHeads split = split_heads(qkv, settings.head_dim);
  if (settings.rotary) {
    split.q = rotate(split.q, queries->positions(), queries->max_length(), *settings.rotary);
    split.k = rotate(split.k, queries->positions(), queries->max_length(), *settings.rotary);
  }
  return plain_attention(split, *queries, *key_layout, settings);
}

}  // namespace rtrain::ops
