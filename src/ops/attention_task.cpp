#include "ops/attention_task.h"

#include "ops/paths.h"

namespace rtrain::ops {

kernels::HeadRows head_rows(const Heads& x, int64_t head_dim) {
  if (!x.projection.defined()) {
    return {};
  }
  return {values_of(x.projection) + x.part * head_dim, x.projection.size(1), x.parts * head_dim};
}

void check_heads(const Heads& x, int64_t rows, int64_t heads, int64_t head_dim, at::ScalarType type) {
  const at::Tensor& values = x.projection;
  TORCH_CHECK(values.sizes() == at::IntArrayRef({rows, heads * x.parts * head_dim}) && x.part < x.parts &&
                  values.scalar_type() == type,
              "attention expected ", rows, " frames of ", heads, " heads of size ", head_dim, " in ", type,
              ", but got values of shape ", values.sizes(), " in ", values.scalar_type());
}

void check_settings(const Attention& settings, int64_t longest) {
  TORCH_CHECK(settings.heads % settings.kv_heads == 0, settings.heads, " heads cannot share ", settings.kv_heads,
              " heads of keys evenly");
  TORCH_CHECK(!settings.rotary || 2 * settings.rotary->pairs <= settings.head_dim, "heads of size ", settings.head_dim,
              " have too few features for their rotary positions");
  const auto covers = [longest](int64_t distances) { return distances % 2 == 1 && distances >= 2 * longest - 1; };
  if (const at::Tensor& bias = settings.distance_bias; bias.defined()) {
    TORCH_CHECK(bias.size(0) == settings.heads && covers(bias.size(1)), "a bias of shape ", bias.sizes(),
                " does not suit ", longest, " frames and ", settings.heads, " heads");
  }
  if (const at::Tensor& table = settings.relative.table; table.defined()) {
    TORCH_CHECK(covers(table.size(0)) &&
                    (table.size(1) == settings.head_dim || table.size(1) == settings.head_dim * settings.heads),
                "a position table of shape ", table.sizes(), " does not suit ", longest, " frames and heads of size ",
                settings.head_dim);
  }
}

kernels::AttentionRows attention_rows(const Qkv& qkv, const at::Tensor& result, int64_t head_dim) {
  return {head_rows(qkv.q, head_dim), head_rows(qkv.k, head_dim), head_rows(qkv.v, head_dim),
          head_rows({result}, head_dim)};
}

kernels::AttentionTask attention_task(const Attention& settings, const Layout& queries, const Layout& keys) {
  const auto offsets = [](const Layout& layout) {
    return layout.device().is_cpu() ? layout.offsets().data() : layout.offsets_on_device().const_data_ptr<int64_t>();
  };
  return attention_task(settings, keys, offsets(queries), offsets(keys));
}

kernels::AttentionTask attention_task(const Attention& settings, const Layout& keys, const int64_t* query_offsets,
                                      const int64_t* key_offsets) {
  return {
      .heads = settings.heads,
      .kv_heads = settings.kv_heads,
      .head_dim = settings.head_dim,
      .scale = static_cast<float>(settings.score_scale()),
      .sequences = keys.size(),
      .query_offsets = query_offsets,
      .key_offsets = key_offsets,
      .window = settings.window,
      .rotation = settings.rotary ? settings.rotary->rotation(keys.max_length(), keys.device()) : kernels::Rotation{},
      .mask = draw_mask(settings.dropout),
      .distance_bias = matrix_of(settings.distance_bias),
      .position_table = matrix_of(settings.relative.table),
      .bias_u = matrix_of(settings.relative.bias_u),
      .bias_v = matrix_of(settings.relative.bias_v)};
}

}  // namespace rtrain::ops
