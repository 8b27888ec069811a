{% include "_refusals" %}
{% set width = integer("d_model", 512) %}
{% set feed_forward = word("feed_forward_proj", "relu") %}
{% set gated = feed_forward in ["gated-gelu", "gated-gelu_new", "gated-gelu_pytorch_tanh", "gated-relu", "gated-silu", "gated-swish"] %}
{% set function = replace(replace(feed_forward + ".", "gated-gelu.", "gelu_new"), "gated-", "") %}
{% set function = activation("feed_forward_proj", word("dense_act_fn", replace(function, ".", ""))) %}
{% set start = integer("decoder_start_token_id", integer("pad_token_id", 0)) %}
{% set eos = integer("eos_token_id", 1) %}
{% set most_tokens = 256 %}
{% set longest = 1024 %}
{% set learning_rate = 3e-4 %}
{% set embedding = "shared.weight" %}
{% if not has_tensor(embedding) %}{% set embedding = "encoder.embed_tokens.weight" %}{% endif %}
{% set tied = not tensors_differ("lm_head.weight", embedding) %}
{% set copies = ["encoder.embed_tokens.weight", "decoder.embed_tokens.weight"] %}
# A T5 model from text to text.
vars:
  source_tokens: &tokens
    class: HuggingFaceTokenizer
    file: tokenizer.json
    num_labels: {{ integer("vocab_size", 32128) }}
    clean_up_tokenization_spaces: {{ flag("tokenizer_config.json:clean_up_tokenization_spaces", false) }}
  target_tokens: {<<: *tokens, add_special_tokens: false}
{% include "_text_to_text" %}
{% for stack in ["encoder", "decoder"] %}
  {{ stack }}:
    class: transformer_{{ stack }}
  {% if stack == "encoder" %}
    from: data
    num_layers: {{ integer("num_layers", 6) }}
  {% else %}
    from: previous
    encoder: encoder
    num_layers: {{ integer("num_decoder_layers", integer("num_layers", 6)) }}
    {% if not tensors_differ("decoder.embed_tokens.weight", embedding) %}
    embedding_of: encoder
    {% else %}
      {{ refuse("tie_word_embeddings") }}
    {% endif %}
    share_embedding: {{ tied }}
    {% if flag("scale_decoder_outputs", flag("tie_word_embeddings", true)) %}
    logits_scale: 1 / sqrt({{ width }})
    {% endif %}
  {% endif %}
    model_dim: {{ width }}
    num_heads: {{ integer("num_heads", 8) }}
    input_embedding_scale: 1
    pos_enc: null
    norm: {class: rms_norm, eps: {{ number("layer_norm_epsilon", 1e-6) }}}
    ff: {class: feed_forward{% if gated %}_gated{% endif %}, ff_dim: {{ integer("d_ff", 2048) }}, activation: {{ function }}, with_bias: false}
    layer:
      self_att:
        head_dim: {{ integer("d_kv", 64) }}
        scale: 1
        with_bias: false
        separate_qkv: true
        relative_bias: {num_buckets: {{ integer("relative_attention_num_buckets", 32) }}, max_distance: {{ integer("relative_attention_max_distance", 128) }}}
  {% if stack == "decoder" %}
      cross_att: {head_dim: {{ integer("d_kv", 64) }}, scale: 1, with_bias: false, separate_qkv: true}
  {% endif %}
    dropout: {{ number("dropout_rate", 0.1) }}
    att_dropout: {{ number("dropout_rate", 0.1) }}
{% endfor %}

pretrained:
  filename: {{ weights() }}
  export: {config: {architectures: [T5ForConditionalGeneration]}}
  ignore_params:
{% for name in copies %}
  {% if has_tensor(name) and name != embedding %}
    - {{ name }}
  {% endif %}
{% endfor %}
{% if tied and has_tensor("lm_head.weight") %}
    - lm_head.weight
{% endif %}
{% if has_tensor("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight") %}
    - decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight
{% endif %}
  var_name_mapping:
    encoder.input_embedding.weight: {{ embedding }}
{% for part in [["encoder", "self_att", "0", "SelfAttention"], ["decoder", "self_att", "0", "SelfAttention"], ["decoder", "cross_att", "1", "EncDecAttention"]] %}
  {% set ours = part.0 + ".layers.*." + part.1 %}
  {% set theirs = part.0 + ".block.*.layer." + part.2 %}
    {{ ours }}_layer_norm.scale: {{ theirs }}.layer_norm.weight
  {% for linear in [["q", "q"], ["k", "k"], ["v", "v"], ["proj", "o"]] %}
    {{ ours }}.{{ linear.0 }}.weight: {from: {{ theirs }}.{{ part.3 }}.{{ linear.1 }}.weight, transpose: true}
  {% endfor %}
{% endfor %}
{% for part in [["encoder", "1"], ["decoder", "2"]] %}
  {% set ours = part.0 + ".layers.*.ff" %}
  {% set theirs = part.0 + ".block.*.layer." + part.1 %}
    {{ ours }}_layer_norm.scale: {{ theirs }}.layer_norm.weight
  {% if gated %}
    {{ ours }}.linear_ff.weight: {from: [{{ theirs }}.DenseReluDense.wi_0.weight, {{ theirs }}.DenseReluDense.wi_1.weight], transpose: true}
  {% else %}
    {{ ours }}.linear_ff.weight: {from: {{ theirs }}.DenseReluDense.wi.weight, transpose: true}
  {% endif %}
    {{ ours }}.linear_out.weight: {from: {{ theirs }}.DenseReluDense.wo.weight, transpose: true}
    {{ part.0 }}.layers.0.self_att.relative_bias.weight: {{ part.0 }}.block.0.layer.0.SelfAttention.relative_attention_bias.weight
    {{ part.0 }}.final_layer_norm.scale: {{ part.0 }}.final_layer_norm.weight
{% endfor %}
{% if not tied %}
    decoder.logits.weight: {from: lm_head.weight, transpose: true}
{% endif %}
