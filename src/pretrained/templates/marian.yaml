{% include "_refusals" %}
{% set width = integer("d_model", 1024) %}
{% set function = activation("activation_function", word("activation_function", "gelu")) %}
{% set start = integer("decoder_start_token_id", 58100) %}
{% set eos = integer("eos_token_id", 0) %}
{% set longest = integer("max_position_embeddings", 1024) - 1 %}
{% set most_tokens = 511 %}
{% if longest < most_tokens %}{% set most_tokens = longest %}{% endif %}
{% set learning_rate = 5e-5 %}
{% set key_with_bias = true %}
{% set base = "" %}
{% if has_tensor("model.encoder.layers.0.fc1.weight") %}{% set base = "model." %}{% endif %}
{% set source_embedding = base + "encoder.embed_tokens.weight" %}
{% set target_embedding = base + "decoder.embed_tokens.weight" %}
{% if not has_tensor(source_embedding) %}{% set source_embedding = base + "shared.weight" %}{% endif %}
{% set shared = flag("share_encoder_decoder_embeddings", true) and flag("tie_word_embeddings", true) %}
{% if shared and has_tensor(base + "shared.weight") %}{% set source_embedding = base + "shared.weight" %}{% endif %}
{% if shared %}{% set target_embedding = source_embedding %}{% endif %}
{% set tied = flag("tie_word_embeddings", true) and not tensors_differ("lm_head.weight", target_embedding) %}
# A Marian translation model.
vars:
  source_tokens:
    class: SentencePieces
    model_file: source.spm
    vocab_file: vocab.json
    unknown_label: {{ quoted("tokenizer_config.json:unk_token", "<unk>") }}
    seq_postfix: [{{ eos }}]
  target_tokens:
    class: SentencePieces
    model_file: target.spm
    vocab_file: {% if flag("tokenizer_config.json:separate_vocabs", false) %}target_{% endif %}vocab.json
    unknown_label: {{ quoted("tokenizer_config.json:unk_token", "<unk>") }}
    bos_label: {{ start }}
    eos_label: {{ eos }}
{% include "_text_to_text" %}
{% if has("generation_config.json:bad_words_ids") or has("bad_words_ids") %}
    suppress: [{{ integer("pad_token_id", 58100) }}]
{% endif %}
{% for stack in ["encoder", "decoder"] %}
  {{ stack }}:
    class: transformer_{{ stack }}
  {% if stack == "encoder" %}
    from: data
  {% else %}
    from: previous
    encoder: encoder
    {% if shared %}
    embedding_of: encoder
    {% endif %}
    share_embedding: {{ tied }}
    logits_with_bias: {{ has_tensor("final_logits_bias") }}
  {% endif %}
    model_dim: {{ width }}
    num_layers: {{ integer(stack + "_layers", 12) }}
    num_heads: {{ integer(stack + "_attention_heads", 16) }}
  {% if not flag("scale_embedding", false) %}
    input_embedding_scale: 1
  {% endif %}
    padding_label: {{ integer("pad_token_id", 58100) }}
    pos_enc: {class: sinusoidal_positional_encoding, base: 10000 ^ (1 - 2 / {{ width }})}
    norm_first: false
    norm: {class: layer_norm, eps: 1e-5}
    ff: {ff_dim: {{ integer(stack + "_ffn_dim", 4096) }}, activation: {{ function }}, dropout: {{ number("activation_dropout", 0) }}}
    layer: {self_att: {separate_qkv: true}{% if stack == "decoder" %}, cross_att: {separate_qkv: true}{% endif %}}
    dropout: {{ number("dropout", 0.1) }}
    att_dropout: {{ number("attention_dropout", 0) }}
{% endfor %}
{% if has_tensor("final_logits_bias") %}
frozen: [decoder.logits.bias]
{% endif %}

pretrained:
  filename: {{ weights() }}
  export:
    config: {architectures: [MarianMTModel]}
{% if not flag("tie_word_embeddings", true) and source_embedding != base + "shared.weight" %}
    keep: [{{ base }}shared.weight]
{% endif %}
  ignore_params:
{% for ending in ["shared", "encoder.embed_tokens", "decoder.embed_tokens", "encoder.embed_positions", "decoder.embed_positions"] %}
  {% set name = base + ending + ".weight" %}
  {% if has_tensor(name) and name != source_embedding and name != target_embedding %}
    - {{ name }}
  {% endif %}
{% endfor %}
{% if tied and has_tensor("lm_head.weight") %}
    - lm_head.weight
{% endif %}
  var_name_mapping:
    encoder.input_embedding.weight: {{ source_embedding }}
{% if not shared %}
    decoder.input_embedding.weight: {{ target_embedding }}
{% endif %}
{% include "_encoder_decoder_layers" %}
{% if not tied %}
    decoder.logits.weight: {from: lm_head.weight, transpose: true}
{% endif %}
{% if has_tensor("final_logits_bias") %}
    decoder.logits.bias: {from: final_logits_bias, flatten: true}
{% endif %}
