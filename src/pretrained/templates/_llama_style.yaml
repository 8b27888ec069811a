{% include "_refusals" %}
{% set vocab_size = integer("vocab_size", defaults.vocab_size) %}
{% set heads = integer("num_attention_heads", 32) %}
{% set layers = integer("num_hidden_layers", 32) %}
{% set positions = integer("max_position_embeddings", defaults.positions) %}
{% set has_last_position = false %}
{% set default_eos = 2 %}
{% set learning_rate = 2e-5 %}
{% set base = "" %}
{% if has_tensor("model.embed_tokens.weight") %}{% set base = "model." %}{% endif %}
{% set tied = flag("tie_word_embeddings", false) and not tensors_differ("lm_head.weight", base + "embed_tokens.weight") %}
# A {{ title }} language model.
{% include "_language_model" %}
  lm:
    class: transformer_decoder
    from: previous
    model_dim: {{ integer("hidden_size", 4096) }}
    num_layers: {{ layers }}
    num_heads: {{ heads }}
    input_embedding_scale: 1
    share_embedding: {{ tied }}
{% if integer("pad_token_id", -1) >= 0 %}
    padding_label: {{ integer("pad_token_id") }}
{% endif %}
    pos_enc: null
    norm: &norm {class: rms_norm, eps: {{ number("rms_norm_eps", 1e-6) }}}
    ff: {class: feed_forward_gated, ff_dim: {{ integer("intermediate_size", defaults.ff_dim) }}, activation: {{ activation("hidden_act", word("hidden_act", "silu")) }}, with_bias: {{ ff_bias }}}
    layer:
      self_att:
        class: rotary_pos_causal_self_attention
        num_kv_heads: {{ integer("num_key_value_heads", heads) }}
{% if has("head_dim") or qk_norm %}
        head_dim: {{ integer("head_dim", 128) }}
{% endif %}
        separate_qkv: true
        with_bias: {{ qkv_bias }}
        proj_with_bias: {{ proj_bias }}
{% if qk_norm %}
        qk_norm: *norm
{% endif %}
        rotary:
{% include "_rotary" %}
{% if may_slide and flag("use_sliding_window", false) and has("sliding_window") %}
  {% if has("layer_types") %}
        window: {left: "(0{% for index in range(layers) %}{% if equals("layer_types." + as_text(index), "sliding_attention") %} + (layer_index == {{ index }}){% endif %}{% endfor %}) ? {{ integer("sliding_window") - 1 }} : 2^40"}
  {% else %}
        window: {left: "layer_index >= {{ integer("max_window_layers", 28) }} ? {{ integer("sliding_window") - 1 }} : 2^40"}
  {% endif %}
{% endif %}
    dropout: 0
    att_dropout: {{ number("attention_dropout", 0) }}
pretrained:
  filename: {{ weights() }}
  export: {config: {architectures: [{{ title }}ForCausalLM]}}
  ignore_params:
{% if tied and has_tensor("lm_head.weight") %}
    - lm_head.weight
{% endif %}
{% if has_tensor(base + "layers.0.self_attn.rotary_emb.inv_freq") %}
    - {{ base }}layers.*.self_attn.rotary_emb.inv_freq
{% endif %}
  var_name_mapping:
    lm.input_embedding.weight: {{ base }}embed_tokens.weight
    lm.layers.*.self_att_layer_norm.scale: {{ base }}layers.*.input_layernorm.weight
{% for part in ["q", "k", "v"] %}
    lm.layers.*.self_att.{{ part }}.weight: {from: {{ base }}layers.*.self_attn.{{ part }}_proj.weight, transpose: true}
  {% if qkv_bias %}
    lm.layers.*.self_att.{{ part }}.bias: {{ base }}layers.*.self_attn.{{ part }}_proj.bias
  {% endif %}
  {% if qk_norm and part != "v" %}
    lm.layers.*.self_att.{{ part }}_norm.scale: {{ base }}layers.*.self_attn.{{ part }}_norm.weight
  {% endif %}
{% endfor %}
    lm.layers.*.self_att.proj.weight: {from: {{ base }}layers.*.self_attn.o_proj.weight, transpose: true}
{% if proj_bias %}
    lm.layers.*.self_att.proj.bias: {{ base }}layers.*.self_attn.o_proj.bias
{% endif %}
    lm.layers.*.ff_layer_norm.scale: {{ base }}layers.*.post_attention_layernorm.weight
    lm.layers.*.ff.linear_ff.weight: {from: [{{ base }}layers.*.mlp.gate_proj.weight, {{ base }}layers.*.mlp.up_proj.weight], transpose: true}
    lm.layers.*.ff.linear_out.weight: {from: {{ base }}layers.*.mlp.down_proj.weight, transpose: true}
{% if ff_bias %}
    lm.layers.*.ff.linear_ff.bias: {from: [{{ base }}layers.*.mlp.gate_proj.bias, {{ base }}layers.*.mlp.up_proj.bias]}
    lm.layers.*.ff.linear_out.bias: {{ base }}layers.*.mlp.down_proj.bias
{% endif %}
    lm.final_layer_norm.scale: {{ base }}norm.weight
{% if not tied %}
    lm.logits.weight: {from: lm_head.weight, transpose: true}
{% endif %}
