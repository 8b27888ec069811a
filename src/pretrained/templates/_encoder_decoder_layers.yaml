{# The rules for the layers of Marian and Whisper, which have the same names. The family sets `base` and `key_with_bias`. #}
{% for part in [["encoder", "self_att", "self_attn"], ["decoder", "self_att", "self_attn"], ["decoder", "cross_att", "encoder_attn"]] %}
  {% set our_module = part.0 + ".layers.*." + part.1 %}
  {% set their_module = base + part.0 + ".layers.*." + part.2 %}
  {% set ours = our_module + "_layer_norm" %}
  {% set theirs = their_module + "_layer_norm" %}
  {% include "_norm" %}
  {% for linear in [["q", "q_proj"], ["k", "k_proj"], ["v", "v_proj"], ["proj", "out_proj"]] %}
    {% set ours = our_module + "." + linear.0 %}
    {% set theirs = their_module + "." + linear.1 %}
    {% if key_with_bias or linear.0 != "k" %}
      {% include "_linear" %}
    {% else %}
    {{ ours }}.weight: {from: {{ theirs }}.weight, transpose: true}
    {% endif %}
  {% endfor %}
{% endfor %}
{% for stack in ["encoder", "decoder"] %}
  {% set ours = stack + ".layers.*.ff_layer_norm" %}
  {% set theirs = base + stack + ".layers.*.final_layer_norm" %}
  {% include "_norm" %}
  {% for linear in [["linear_ff", "fc1"], ["linear_out", "fc2"]] %}
    {% set ours = stack + ".layers.*.ff." + linear.0 %}
    {% set theirs = base + stack + ".layers.*." + linear.1 %}
    {% include "_linear" %}
  {% endfor %}
{% endfor %}
