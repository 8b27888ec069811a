{# All but the node `lm` and its weights. The family sets vocab_size, default_eos, positions, has_last_position and learning_rate. #}
{% if length(start_tokens()) > 1 or length(end_tokens()) > 0 %}{{ refuse("tokenizer.json:post_processor") }}{% endif %}
{% set eos = default_eos %}
{% if has("eos_token_id") %}
  {% set eos = first(labels("eos_token_id")) %}
{% else if has("tokenizer_config.json:eos_token") %}
  {% set eos = token_id_at("tokenizer_config.json:eos_token") %}
{% endif %}
{% set ends = labels("eos_token_id") %}
{% if has("generation_config.json:eos_token_id") %}{% set ends = labels("generation_config.json:eos_token_id") %}{% endif %}
vars:
  train: null  # text, a sequence a line; or lines of JSON with `prompt` and `completion`, or with `messages`
  dev: null
  max_new_tokens: 50
  tokens:
    class: HuggingFaceTokenizer
    file: tokenizer.json
    add_special_tokens: false
    num_labels: {{ vocab_size }}
    bos_label: {{ integer("bos_token_id", eos) }}
    eos_label: {{ eos }}
  chat: {{ chat_format() }}

train: {class: PromptDataset, only_if: "${train}", path: "${train}", vocab: "${tokens}", chat: "${chat}", seq_ordering: random}
dev:   {class: PromptDataset, only_if: "${dev}", path: "${dev}", vocab: "${tokens}", chat: "${chat}"}
extern_data:
  data:      {vocab: "${tokens}"}            # the prompt
  previous:  {vocab: "${tokens}"}            # all that the model reads
  classes:   {vocab: "${tokens}"}            # the tokens that it has to predict,
  positions: {dtype: int32, shape: [null]}   # and where

losses:
  ce: {class: cross_entropy, from: lm, target: classes, positions: positions, use_normalized_loss: true}
outputs: {text: continuation}
silence_warnings: [cut_hypotheses]

{% include "_fine_tuning" %}
packed_batch_size: 1024
max_seq_length: {previous: {{ positions }}}

network:
  continuation:
    class: beam_search
    from: lm
    prompt: data
    vocab_of: data
{% if length(start_tokens()) == 1 %}
    bos_label: {{ first(start_tokens()) }}
{% else %}
    bos_label: null
{% endif %}
{% if length(ends) > 0 and ends != labels("eos_token_id") or length(ends) > 1 %}
    other_eos_labels: {{ ends }}
{% endif %}
    beam_size: 1
{% if has_last_position %}
    max_seq_len: max(1, min(max_new_tokens, {{ positions }} - prompt_len))
{% else %}
    max_seq_len: max_new_tokens
{% endif %}
