{% set title = "Llama" %}
{% set defaults = {"vocab_size": 32000, "ff_dim": 11008, "positions": 2048} %}
{% set qkv_bias = flag("attention_bias", false) %}
{% set proj_bias = qkv_bias %}
{% set ff_bias = flag("mlp_bias", false) %}
{% set may_slide = false %}
{% set qk_norm = false %}
{% include "_llama_style" %}
