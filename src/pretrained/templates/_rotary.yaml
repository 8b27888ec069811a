{# The options of `rotary`. Newer files have them all under rope_parameters. #}
{% set rope = "rope_parameters." %}
{% if has("rope_scaling") %}{% set rope = "rope_scaling." %}{% endif %}
{% set type_key = rope + "rope_type" %}
{% if not has(type_key) %}{% set type_key = rope + "type" %}{% endif %}
{% set type = word(type_key, "default") %}
{% set original = integer("original_max_position_embeddings", integer(rope + "original_max_position_embeddings", positions)) %}
{% set checked = expect(rope + "partial_rotary_factor", 1) + expect("partial_rotary_factor", 1) %}
          base: {{ number(rope + "rope_theta", number("rope_theta", 10000)) }}
          pairing: halves
{% if type == "linear" %}
          scaling: {type: linear, factor: {{ number(rope + "factor") }}}
{% else if type == "llama3" %}
          scaling:
            type: llama3
            factor: {{ number(rope + "factor") }}
            original_length: {{ original }}
            few_turns: {{ number(rope + "low_freq_factor") }}
            many_turns: {{ number(rope + "high_freq_factor") }}
{% else if type == "yarn" %}
  {% set factor = number(rope + "factor", positions / original) %}
          scaling:
            type: yarn
            factor: {{ factor }}
            original_length: {{ original }}
            few_turns: {{ number(rope + "beta_slow", 1) }}
            many_turns: {{ number(rope + "beta_fast", 32) }}
            truncate: {{ flag(rope + "truncate", true) }}
  {% if has(rope + "attention_factor") %}
            amplitude: {{ number(rope + "attention_factor") }}
  {% else if factor > 1 and number(rope + "mscale", 0) != 0 and number(rope + "mscale_all_dim", 0) != 0 %}
            amplitude: (10 + {{ number(rope + "mscale") }} * log({{ factor }})) / (10 + {{ number(rope + "mscale_all_dim") }} * log({{ factor }}))
  {% endif %}
{% else if type == "dynamic" %}
          max_length: {{ positions }}  # Beyond this, the original changes its frequencies with each length.
{% else if type != "default" %}
  {{ refuse(type_key) }}
{% endif %}
