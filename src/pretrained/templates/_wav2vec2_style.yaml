{% include "_refusals" %}
{% set front_end = "preprocessor_config.json:" %}
{% if not has_file("preprocessor_config.json") %}{% set front_end = "processor_config.json:feature_extractor." %}{% endif %}
{% set rate = integer(front_end + "sampling_rate", 16000) %}
{% set width = integer("hidden_size", 768) %}
{% set eps = number("layer_norm_eps", 1e-5) %}
{% set sizes = numbers("conv_dim", [512, 512, 512, 512, 512, 512, 512]) %}
{% set strides = numbers("conv_stride", [5, 2, 2, 2, 2, 2, 2]) %}
{% set kernels = numbers("conv_kernel", [10, 3, 3, 3, 3, 2, 2]) %}
{% if length(strides) != length(sizes) or length(kernels) != length(sizes) %}{{ refuse("conv_dim") }}{% endif %}
{% set conv_norm = word("feat_extract_norm", "group") %}
{% if not (conv_norm in ["group", "layer"]) %}{{ refuse("feat_extract_norm") }}{% endif %}
{% set conv_function = activation("feat_extract_activation", word("feat_extract_activation", "gelu")) %}
{% set window = integer("num_conv_pos_embeddings", 128) %}
{% set norm_first = flag("do_stable_layer_norm", false) %}
{% set learning_rate = 5e-5 %}
{% set base = "" %}
{% if has_tensor(prefix + "feature_projection.projection.weight") %}{% set base = prefix %}{% endif %}
{% set has_output = has_tensor("lm_head.weight") %}
{% set has_letters = has_output or has_file("vocab.json") %}
{% set mask = base + "masked_spec_embed" %}
# A {{ title }} speech recogniser with CTC. It is trained without the original's layer drop and masks.
vars:
  train: null  # a manifest: lines of JSON with `audio` and `text`
  dev: null
  audio: {sample_rate: {{ rate }}, resample: true, downmix: true, peak_normalization: false}
  tokens:
    class: LetterTargets
{% if has_letters %}
    vocab_file: vocab.json
    space_label: {{ quoted("tokenizer_config.json:word_delimiter_token", "|") }}
    unknown_label: {{ quoted("tokenizer_config.json:unk_token", "<unk>") }}
    decode_in_lower_case: {{ flag("tokenizer_config.json:do_lower_case", false) }}
  blank: {{ integer("pad_token_id", 0) }}
{% else %}
    labels: [<pad>, <s>, </s>, <unk>, "|", "'", A, B, C, D, E, F, G, H, I, J, K, L, M, N, O, P, Q, R, S, T, U, V, W, X, Y, Z]
  blank: 0
{% endif %}
{% if has_output and integer("vocab_size", 32) != entries("vocab.json:") %}
  num_logits: dim(classes) + {{ integer("vocab_size", 32) - entries("vocab.json:") }}
{% else %}
  num_logits: dim(classes)
{% endif %}

{% include "_recordings" %}

losses:
  ctc: {class: ctc, from: logits, target: classes, blank_index: blank, use_normalized_loss: true}

{% include "_fine_tuning" %}
frozen: [features]
packed_batch_size: 30 * {{ rate }}

network:
{% if flag(front_end + "do_normalize", true) %}
  samples: {class: instance_norm, from: data, eps: 1e-7, affine: false}
{% else %}
  samples: {class: identity, from: data}
{% endif %}
{% set last = "samples" %}
{% for size in sizes %}
  {% set name = "features." + as_text(loop.index) %}
  {{ name }}.conv: {class: conv, from: {{ last }}, out_dim: {{ size }}, filter_size: {{ at(kernels, loop.index) }}, strides: {{ at(strides, loop.index) }}, padding: valid, with_bias: {{ flag("conv_bias", false) }}}
  {% if conv_norm == "layer" or loop.is_first %}
  {{ name }}.norm: {class: {% if conv_norm == "layer" %}layer{% else %}instance{% endif %}_norm, from: {{ name }}.conv, eps: 1e-5}
  {{ name }}: {class: {{ conv_function }}, from: {{ name }}.norm}
  {% else %}
  {{ name }}: {class: {{ conv_function }}, from: {{ name }}.conv}
  {% endif %}
  {% set last = name %}
{% endfor %}
{% if projection_norm %}
  projection.norm: {class: layer_norm, from: {{ last }}, eps: {{ eps }}}
  {% set last = "projection.norm" %}
{% endif %}
  projection.linear: {class: linear, from: {{ last }}, out_dim: {{ width }}}
  projection: {class: dropout, from: projection.linear, drop_prob: {{ number("feat_proj_dropout", 0) }}}

{% set last = "projection" %}
{% if position_batch_norm %}
  positions.norm: {class: batch_norm, from: projection, eps: 1e-5}
  {% set last = "positions.norm" %}
{% endif %}
  positions.padded: {class: pad, from: {{ last }}, padding: [floor({{ window }} / 2), floor({{ window - 1 }} / 2)]}
  positions.conv:
    class: conv
    from: positions.padded
    out_dim: {{ width }}
    filter_size: {{ window }}
    groups: {{ integer("num_conv_pos_embedding_groups", 16) }}
    padding: valid
    weight_norm: {{ not position_batch_norm }}
  positions: {class: {{ conv_function }}, from: positions.conv}
  placed: {class: combine, from: [projection, positions], kind: add}
{% if not norm_first %}
  encoder.input_norm: {class: layer_norm, from: placed, eps: {{ eps }}}
{% endif %}
  encoder:
    class: transformer_encoder
    from: {% if norm_first %}placed{% else %}encoder.input_norm{% endif %}

    input_embedding: null
    pos_enc: null
    model_dim: {{ width }}
    num_layers: {{ integer("num_hidden_layers", 12) }}
    num_heads: {{ integer("num_attention_heads", 12) }}
    norm_first: {{ norm_first }}
    norm: {class: layer_norm, eps: {{ eps }}}
    ff: {ff_dim: {{ integer("intermediate_size", 3072) }}, activation: {{ activation("hidden_act", word("hidden_act", "gelu")) }}, dropout: {{ number("activation_dropout", 0.1) }}}
    layer: {self_att: {separate_qkv: true}}
    dropout: {{ number("hidden_dropout", 0.1) }}
    att_dropout: {{ number("attention_dropout", 0.1) }}

  dropped: {class: dropout, from: encoder, drop_prob: {{ number("final_dropout", 0.1) }}}
  logits:  {class: linear, from: dropped, out_dim: num_logits}
  search:  {class: ctc_search, from: logits, blank_index: blank, vocab_of: classes}

pretrained:
  filename: {{ weights() }}
{% if not has_output %}
  fresh: [logits]  # The model has no output layer yet, so it has to be trained first.
{% endif %}
  export:
    vocab_json: classes
    keep: [{{ mask }}{% if position_batch_norm %}, {{ base }}encoder.pos_conv_embed.batch_norm.num_batches_tracked{% endif %}]
    config:
      architectures: [{{ title }}ForCTC]
      vocab_size: num_logits
      pad_token_id: blank
{% if not has_tensor(mask) %}
      mask_time_prob: 0.0
      mask_feature_prob: 0.0
{% endif %}
{% if has_tensor(mask) %}
  ignore_params: [{{ mask }}]
{% endif %}
{% if has_tensor("project_q.weight") %}
  ignore_params_prefixes: [quantizer., project_q., project_hid.]
{% endif %}
  var_name_mapping:
    features.*.conv.filter: {{ base }}feature_extractor.conv_layers.*.conv.weight
{% if flag("conv_bias", false) %}
    features.*.conv.bias: {{ base }}feature_extractor.conv_layers.*.conv.bias
{% endif %}
{% set ours = "features.*.norm" %}
{% set theirs = base + "feature_extractor.conv_layers.*.layer_norm" %}
{% include "_norm" %}
{% if projection_norm %}
  {% set ours = "projection.norm" %}
  {% set theirs = base + "feature_projection.layer_norm" %}
  {% include "_norm" %}
{% endif %}
{% set ours = "projection.linear" %}
{% set theirs = base + "feature_projection.projection" %}
{% include "_linear" %}
{% set theirs = base + "encoder.pos_conv_embed" %}
    positions.conv.bias: {{ theirs }}.conv.bias
{% if position_batch_norm %}
    positions.conv.filter: {{ theirs }}.conv.weight
  {% for pair in [["gamma", "weight"], ["beta", "bias"], ["running_mean", "running_mean"], ["running_variance", "running_var"]] %}
    positions.norm.{{ pair.0 }}: {{ theirs }}.batch_norm.{{ pair.1 }}
  {% endfor %}
{% else if has_tensor(theirs + ".conv.weight_g") %}
    positions.conv.gain: {{ theirs }}.conv.weight_g
    positions.conv.filter: {{ theirs }}.conv.weight_v
{% else %}
    positions.conv.gain: {{ theirs }}.conv.parametrizations.weight.original0
    positions.conv.filter: {{ theirs }}.conv.parametrizations.weight.original1
{% endif %}
{% set ours = "encoder.input_norm" %}
{% if norm_first %}{% set ours = "encoder.final_layer_norm" %}{% endif %}
{% set theirs = base + "encoder.layer_norm" %}
{% include "_norm" %}
{% for pair in [["self_att_layer_norm", "layer_norm"], ["ff_layer_norm", "final_layer_norm"]] %}
  {% set ours = "encoder.layers.*." + pair.0 %}
  {% set theirs = base + "encoder.layers.*." + pair.1 %}
  {% include "_norm" %}
{% endfor %}
{% for pair in [["self_att.q", "attention.q_proj"], ["self_att.k", "attention.k_proj"], ["self_att.v", "attention.v_proj"], ["self_att.proj", "attention.out_proj"], ["ff.linear_ff", "feed_forward.intermediate_dense"], ["ff.linear_out", "feed_forward.output_dense"]] %}
  {% set ours = "encoder.layers.*." + pair.0 %}
  {% set theirs = base + "encoder.layers.*." + pair.1 %}
  {% include "_linear" %}
{% endfor %}
{% set ours = "logits" %}
{% set theirs = "lm_head" %}
{% include "_linear" %}
