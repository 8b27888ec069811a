# Grapheme to phoneme on the CMU Pronouncing Dictionary: the model of scripts/quickstart.
vars:
  data: ../data/cmudict  # made by `scripts/get-data cmudict`
  width: 128

train:
  class: MetaDataset
  datasets:
    words:
      class: LmDataset
      corpus_file: ${data}/train.words
      orth_vocab: &letters {class: CharacterTargets, vocab_file: "${data}/letters.vocab", unknown_label: null}
      seq_ordering: random
      partition_epoch: 2
    phones:
      class: LmDataset
      corpus_file: ${data}/train.phones
      orth_vocab: &phones {vocab_file: "${data}/phones.vocab", unknown_label: null}
  data_map: &keys {data: [words, data], classes: [phones, data]}
  seq_order_control_dataset: words
dev:
  class: MetaDataset
  datasets:
    words: {class: LmDataset, corpus_file: "${data}/dev.words", orth_vocab: *letters}
    phones: {class: LmDataset, corpus_file: "${data}/dev.phones", orth_vocab: *phones}
  data_map: *keys
eval:
  class: MetaDataset
  datasets:
    words: {class: LmDataset, corpus_file: "${data}/test.words", orth_vocab: *letters}
    phones: {class: LmDataset, corpus_file: "${data}/test.phones", orth_vocab: *phones}
  data_map: *keys
score_datasets: [dev]  # the test words stay unseen until `rtrain eval --dataset eval`

network:  # label 0, </s>, starts and ends a pronunciation
  encoder:  {class: transformer_encoder, from: data, model_dim: width, num_layers: 2, num_heads: 4,
             dropout: 0, att_dropout: 0}
  previous: {class: pad, from: classes, padding: [1, 0], value: 0}
  next:     {class: pad, from: classes, padding: [0, 1], value: 0}
  decoder:  {class: transformer_decoder, from: previous, encoder: encoder, model_dim: width, num_layers: 2,
             num_heads: 4, dropout: 0, att_dropout: 0}
  search:   {class: beam_search, from: decoder, bos_label: 0, eos_label: 0, beam_size: 3, max_seq_len: 32,
             vocab_of: classes}
losses:
  ce: {class: cross_entropy, from: decoder, target: next, label_smoothing: 0.1, use_normalized_loss: true}
metrics:
  phone_error: {class: wer, from: search, target: classes}
  word_error:  {class: sequence_error, from: search, target: classes}
outputs: {phones: search}

optimizer: {class: adamw, betas: [0.9, 0.98], weight_decay: 0.01}
learning_rate: 3e-3
dynamic_learning_rate: learning_rate * piecewise_linear(epoch_continuous / num_epochs, 0, 0.01, 0.1, 1, 1, 0)
gradient_clip_global_norm: 1
packed_batch_size: 1000
num_epochs: 8
learning_rate_control_error_measure: dev_phone_error
model: ../runs/g2p/epoch
