# English to German on Multi30k, with a small Transformer.
vars:
  data: ../data/multi30k  # made by `scripts/get-data multi30k`
  width: 128
  drop: 0.15

train:
  class: MetaDataset
  datasets:
    en:
      class: LmDataset
      corpus_file: ${data}/train.en.gz
      orth_vocab: &pieces {class: SentencePieces, model_file: "${data}/bpe8k.model"}
      seq_ordering: random
    de: {class: LmDataset, corpus_file: "${data}/train.de.gz", orth_vocab: *pieces}
  data_map: &keys {data: [en, data], classes: [de, data]}
  seq_order_control_dataset: en
dev:
  class: MetaDataset
  datasets:
    en: {class: LmDataset, corpus_file: "${data}/dev.en.gz", orth_vocab: *pieces}
    de: {class: LmDataset, corpus_file: "${data}/dev.de.gz", orth_vocab: *pieces}
  data_map: *keys
eval:  # the 2016 test set
  class: MetaDataset
  datasets:
    en: {class: LmDataset, corpus_file: "${data}/test.en.gz", orth_vocab: *pieces}
    de: {class: LmDataset, corpus_file: "${data}/test.de.gz", orth_vocab: *pieces}
  data_map: *keys
score_datasets: [dev]  # the test set stays unseen until `rtrain eval --dataset eval`

network:  # piece 1 starts a sentence, piece 2 ends it
  encoder:  {class: transformer_encoder, from: data, model_dim: width, num_layers: 4, num_heads: 4,
             ff: {class: feed_forward, ff_dim: 2 * width}, dropout: drop}
  previous: {class: pad, from: classes, padding: [1, 0], value: 1}
  next:     {class: pad, from: classes, padding: [0, 1], value: 2}
  decoder:  {class: transformer_decoder, from: previous, encoder: encoder, embedding_of: encoder,
             model_dim: width, num_layers: 4, num_heads: 4, ff_dim: 2 * width, dropout: drop}
  search:   {class: beam_search, from: decoder, bos_label: 1, eos_label: 2, beam_size: 5, max_seq_len: 80,
             vocab_of: classes}
rf_dropout_broadcast: false
losses:
  ce: {class: cross_entropy, from: decoder, target: next, label_smoothing: 0.1, use_normalized_loss: true}
metrics:
  bleu: {class: bleu, from: search, target: classes}
outputs: {translation: search}

optimizer: {class: muon, betas: [0.9, 0.98], weight_decay: 0.1}
learning_rate: 4e-3
dynamic_learning_rate: learning_rate * piecewise_linear(epoch_continuous / num_epochs, 0, 0.01, 0.05, 1, 1, 0)
gradient_clip_global_norm: 1
packed_batch_size: 2000
num_epochs: 12
learning_rate_control_error_measure: dev_bleu
cleanup_old_models: true
model: ../runs/multi30k/epoch
