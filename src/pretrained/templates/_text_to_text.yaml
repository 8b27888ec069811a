{# All but the nodes `encoder` and `decoder` and their weights. The family sets start, eos, most_tokens, longest and learning_rate, and has begun `vars` with `source_tokens` and `target_tokens`. #}
  train: null  # lines of source, tab, target
  dev: null
  beam_size: 1
  max_new_tokens: {{ most_tokens }}

train:
  class: ParallelTextDataset
  only_if: "${train}"
  source: "${train}"
  source_vocab: "${source_tokens}"
  target_vocab: "${target_tokens}"
  seq_ordering: random
dev: {class: ParallelTextDataset, only_if: "${dev}", source: "${dev}", source_vocab: "${source_tokens}", target_vocab: "${target_tokens}"}
extern_data:
  data:    {vocab: "${source_tokens}"}
  classes: {vocab: "${target_tokens}"}

losses:
  ce: {class: cross_entropy, from: decoder, target: next, use_normalized_loss: true}
metrics:
  bleu: {class: bleu, from: search, target: classes}
outputs: {text: search}

{% include "_fine_tuning" %}
packed_batch_size: 1024
max_seq_length: {{ longest }}

network:
  previous: {class: pad, from: classes, padding: [1, 0], value: {{ start }}}
  next:     {class: pad, from: classes, padding: [0, 1], value: {{ eos }}}
  search:
    class: beam_search
    from: decoder
    vocab_of: classes
    bos_label: {{ start }}
    eos_label: {{ eos }}
    beam_size: beam_size
    max_seq_len: max_new_tokens
