{% set title = "Qwen2" %}
{% set defaults = {"vocab_size": 151936, "ff_dim": 22016, "positions": 32768} %}
{% set qkv_bias = true %}
{% set proj_bias = false %}
{% set ff_bias = false %}
{% set may_slide = true %}
{% set qk_norm = false %}
{% include "_llama_style" %}
