{% set title = "Wav2Vec2" %}
{% set prefix = "wav2vec2." %}
{% set checked = expect("add_adapter", false) %}
{% if has("adapter_attn_dim") %}{{ refuse("adapter_attn_dim") }}{% endif %}
{% set projection_norm = true %}
{% set position_batch_norm = false %}
{% include "_wav2vec2_style" %}
