{% set title = "Hubert" %}
{% set prefix = "hubert." %}
{% if has("adapter_attn_dim") %}{{ refuse("adapter_attn_dim") }}{% endif %}
{% set projection_norm = flag("feat_proj_layer_norm", true) %}
{% set position_batch_norm = flag("conv_pos_batch_norm", false) %}
{% include "_wav2vec2_style" %}
