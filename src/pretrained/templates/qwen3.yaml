{% set title = "Qwen3" %}
{% set defaults = {"vocab_size": 151936, "ff_dim": 22016, "positions": 32768} %}
{% set qkv_bias = flag("attention_bias", false) %}
{% set proj_bias = qkv_bias %}
{% set ff_bias = false %}
{% set may_slide = true %}
{% set qk_norm = true %}
{% include "_llama_style" %}
