{# What no family supports. #}
{% if has("quantization_config") %}{{ refuse("quantization_config") }}{% endif %}
{% if has("auto_map") %}{{ refuse("auto_map") }}{% endif %}
{% set checked = expect("pruned_heads", {}) + expect("add_cross_attention", false) %}
