{% include "_refusals" %}
{% for file in ["preprocessor_config.json:", "processor_config.json:feature_extractor."] %}
  {% set checked = expect(file + "sampling_rate", 16000) + expect(file + "hop_length", 160) + expect(file + "n_fft", 400) + expect(file + "padding_value", 0) + expect(file + "dither", 0) %}
{% endfor %}
{% set width = integer("d_model", 384) %}
{% set function = activation("activation_function", word("activation_function", "gelu")) %}
{% set vocab_size = integer("vocab_size", 51865) %}
{% set samples = integer("max_source_positions", 1500) * 320 %}
{% set positions = integer("max_target_positions", 448) %}
{% set start = integer("decoder_start_token_id", 50257) %}
{% set eos = integer("eos_token_id", 50256) %}
{% set generation = "" %}
{% if has_file("generation_config.json") %}{% set generation = "generation_config.json:" %}{% endif %}
{% set multilingual = flag(generation + "is_multilingual", vocab_size != 51864) and length(language_tokens()) > 0 %}
{% set learning_rate = "5e-5 * min(1, 384 / " + as_text(width) + ")" %}
{% set key_with_bias = false %}
{% set base = "" %}
{% if has_tensor("model.encoder.conv1.weight") %}{% set base = "model." %}{% endif %}
{% set tied = flag("tie_word_embeddings", true) and not tensors_differ("proj_out.weight", base + "decoder.embed_tokens.weight") %}
# A Whisper speech recogniser.
vars:
  train: null  # a manifest: lines of JSON with `audio` and `text`
  dev: null
{% if multilingual %}
  language: null  # such as en; null lets the model detect it
  task: transcribe  # or translate, into English
{% endif %}
  beam_size: 1
  pad: true  # false does not fill recordings up with silence, which is much faster and needs fine-tuning
  audio: {sample_rate: 16000, resample: true, downmix: true, peak_normalization: false}
  tokens:
    class: HuggingFaceTokenizer
    file: tokenizer.json
    add_special_tokens: false
    strip: true
    num_labels: {{ vocab_size }}
    bos_label: {{ start }}
    eos_label: {{ eos }}

{% include "_recordings" %}

losses:
  ce: {class: cross_entropy, from: decoder, target: next, use_normalized_loss: true}

{% include "_fine_tuning" %}
frozen: [encoder.pos_enc]
batch_size: 8 * {{ samples }}
max_seqs: 8
max_seq_length: {data: {{ samples }}, classes: {{ positions - 4 }}}

network:
  filled:   {class: pad, from: data, min_length: "pad ? {{ samples }} : 1600"}
  mel:      {class: log_mel, from: filled, out_dim: {{ integer("num_mel_bins", 80) }}, n_fft: 400, mel_scale: slaney, centered: true}
  # Nothing is more than 80 dB below the loudest value.
  loudest:  {class: reduce, from: mel, mode: max, axis: time}
  peak:     {class: reduce, from: loudest, mode: max, axis: feature}
  floor:    {class: combine, from: [peak, 8], kind: sub}
  floored:  {class: combine, from: [mel, floor], kind: maximum}
  shifted:  {class: combine, from: [floored, 4], kind: add}
  features: {class: combine, from: [shifted, 4], kind: truediv}

  encoder.conv1: {class: conv, from: features, out_dim: {{ width }}, filter_size: 3, padding: same}
  encoder.gelu1: {class: gelu, from: encoder.conv1}
  encoder.conv2: {class: conv, from: encoder.gelu1, out_dim: {{ width }}, filter_size: 3, padding: same, strides: 2}
  encoder.gelu2: {class: gelu, from: encoder.conv2}
{% for stack in ["encoder", "decoder"] %}
  {{ stack }}:
    class: transformer_{{ stack }}
  {% if stack == "encoder" %}
    from: encoder.gelu2
    input_embedding: null
    pos_enc: {class: learned_positional_encoding, max_length: {{ integer("max_source_positions", 1500) }}}
    layer: {self_att: &attention {separate_qkv: true, key_with_bias: false}}
  {% else %}
    from: previous
    encoder: encoder
    input_embedding_scale: 1
    share_embedding: {{ tied }}
    padding_label: {{ integer("pad_token_id", eos) }}
    pos_enc: {class: learned_positional_encoding, max_length: {{ positions }}}
    layer: {self_att: *attention, cross_att: *attention}
  {% endif %}
    model_dim: {{ width }}
    num_layers: {{ integer(stack + "_layers", 4) }}
    num_heads: {{ integer(stack + "_attention_heads", 6) }}
    norm: {class: layer_norm, eps: 1e-5}
    ff: {ff_dim: {{ integer(stack + "_ffn_dim", 1536) }}, activation: {{ function }}, dropout: {{ number("activation_dropout", 0) }}}
    dropout: {{ number("dropout", 0) }}
    att_dropout: {{ number("attention_dropout", 0) }}
{% endfor %}

  prompt:
    class: choose_labels
    decoder: decoder
    encoder: encoder
    vocab_of: classes
    labels:
{% if multilingual %}
      - choice: "${language}"
        among: { {% for language in language_tokens() %}{% if not loop.is_first %}, {% endif %}"{{ language.0 }}": {{ language.1 }}{% endfor %} }
      - {choice: "${task}", among: {transcribe: {{ token_id("<|transcribe|>") }}, translate: {{ token_id("<|translate|>") }}}}
{% endif %}
      - {{ token_id("<|notimestamps|>") }}  # no time stamps
  prompted: {class: append, from: [prompt, classes]}
  previous: {class: pad, from: prompted, padding: [1, 0], value: {{ start }}}
  next:     {class: pad, from: prompted, padding: [0, 1], value: {{ eos }}}
  search:
    class: beam_search
    from: decoder
    prompt: prompt
    vocab_of: classes
    beam_size: beam_size
    max_seq_len: {{ positions - 1 }} - prompt_len
    suppress: {{ labels(generation + "suppress_tokens") }}
    suppress_first: {{ labels(generation + "begin_suppress_tokens") }}
{% if token_id("<|notimestamps|>") + 1 < vocab_size %}
    # For subtitles, and for recordings of more than 30 seconds.
    time_stamps: {first_label: {{ token_id("<|notimestamps|>") + 1 }}, off_label: {{ token_id("<|notimestamps|>") }} }
{% endif %}

pretrained:
  filename: {{ weights() }}
  export: {config: {architectures: [WhisperForConditionalGeneration]}}
{% if tied and has_tensor("proj_out.weight") %}
  ignore_params: [proj_out.weight]
{% endif %}
  var_name_mapping:
    encoder.conv*.filter: {{ base }}encoder.conv*.weight
    encoder.conv*.bias: {{ base }}encoder.conv*.bias
    decoder.input_embedding.weight: {{ base }}decoder.embed_tokens.weight
{% include "_encoder_decoder_layers" %}
{% for stack in ["encoder", "decoder"] %}
    {{ stack }}.pos_enc.weight: {{ base }}{{ stack }}.embed_positions.weight
  {% set ours = stack + ".final_layer_norm" %}
  {% set theirs = base + stack + ".layer_norm" %}
  {% include "_norm" %}
{% endfor %}
{% if not tied %}
    decoder.logits.weight: {from: proj_out.weight, transpose: true}
{% endif %}
