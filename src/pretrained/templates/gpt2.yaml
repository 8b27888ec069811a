{% include "_refusals" %}
{% set width = integer("n_embd", 768) %}
{% set vocab_size = integer("vocab_size", 50257) %}
{% set positions = integer("n_positions", 1024) %}
{% set has_last_position = true %}
{% set default_eos = 50256 %}
{% set learning_rate = 5e-5 %}
{% set base = "" %}
{% if has_tensor("transformer.wte.weight") %}{% set base = "transformer." %}{% endif %}
{% set tied = flag("tie_word_embeddings", true) and not tensors_differ("lm_head.weight", base + "wte.weight") %}
# A GPT-2 language model.
{% include "_language_model" %}
  lm:
    class: transformer_decoder
    from: previous
    model_dim: {{ width }}
    num_layers: {{ integer("n_layer", 12) }}
    num_heads: {{ integer("n_head", 12) }}
    input_embedding_scale: 1
    share_embedding: {{ tied }}
    pos_enc: {class: learned_positional_encoding, max_length: {{ positions }}}
    norm: {class: layer_norm, eps: {{ number("layer_norm_epsilon", 1e-5) }}}
    ff: {ff_dim: {{ integer("n_inner", 4 * width) }}, activation: {{ activation("activation_function", word("activation_function", "gelu_new")) }}, dropout: 0}
{% if flag("scale_attn_by_inverse_layer_idx", false) and flag("scale_attn_weights", true) %}
    layer: {self_att: {scale: 1 / sqrt({{ width }} / {{ integer("n_head", 12) }}) / (layer_index + 1)}}
{% else if flag("scale_attn_by_inverse_layer_idx", false) %}
    layer: {self_att: {scale: 1 / (layer_index + 1)}}
{% else if not flag("scale_attn_weights", true) %}
    layer: {self_att: {scale: 1}}
{% endif %}
    input_dropout: {{ number("embd_pdrop", 0.1) }}
    dropout: {{ number("resid_pdrop", 0.1) }}
    att_dropout: {{ number("attn_pdrop", 0.1) }}
pretrained:
  filename: {{ weights() }}
  export: {config: {architectures: [GPT2LMHeadModel]}}
  ignore_params:
{% if tied and has_tensor("lm_head.weight") %}
    - lm_head.weight
{% endif %}
{% for mask in ["bias", "masked_bias"] %}
  {% if has_tensor(base + "h.0.attn." + mask) %}
    - {{ base }}h.*.attn.{{ mask }}
  {% endif %}
{% endfor %}
  var_name_mapping:
    lm.input_embedding.weight: {{ base }}wte.weight
    lm.pos_enc.weight: {{ base }}wpe.weight
    lm.layers.*.self_att_layer_norm.scale: {{ base }}h.*.ln_1.weight
    lm.layers.*.self_att_layer_norm.bias: {{ base }}h.*.ln_1.bias
{% for kind in ["weight", "bias"] %}
    lm.layers.*.self_att.qkv.{{ kind }}:
      from:
{% for part in range(3) %}
        - {from: {{ base }}h.*.attn.c_attn.{{ kind }}, split: 3, part: {{ part }}, axis: -1}
{% endfor %}
      axis: -1
      interleave: {{ integer("n_head", 12) }}
    lm.layers.*.self_att.proj.{{ kind }}: {{ base }}h.*.attn.c_proj.{{ kind }}
    lm.layers.*.ff.linear_ff.{{ kind }}: {{ base }}h.*.mlp.c_fc.{{ kind }}
    lm.layers.*.ff.linear_out.{{ kind }}: {{ base }}h.*.mlp.c_proj.{{ kind }}
{% endfor %}
    lm.layers.*.ff_layer_norm.scale: {{ base }}h.*.ln_2.weight
    lm.layers.*.ff_layer_norm.bias: {{ base }}h.*.ln_2.bias
    lm.final_layer_norm.scale: {{ base }}ln_f.weight
    lm.final_layer_norm.bias: {{ base }}ln_f.bias
{% if not tied %}
    lm.logits.weight: {from: lm_head.weight, transpose: true}
{% endif %}
