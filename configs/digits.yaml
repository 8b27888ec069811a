# A Conformer with CTC on strings of spoken digits.
vars:
  data: ../data/digits  # made by `scripts/get-data digits`
  width: 144
  vocabulary: {vocab_file: "${data}/words.vocab.gz"}

train:
  class: OggZipDataset
  path: ${data}/train.zip
  audio: &audio {features: raw, sample_rate: 8000}
  targets: ${vocabulary}
  seq_ordering: random
dev:  {class: OggZipDataset, path: "${data}/dev.zip", audio: *audio, targets: "${vocabulary}"}
eval: {class: OggZipDataset, path: "${data}/test.zip", audio: *audio, targets: "${vocabulary}"}
score_datasets: [dev]  # the test set stays unseen until `rtrain eval --dataset eval`

network:
  features:  {class: log_mel, from: data, out_dim: 40, sampling_rate: 8000}
  augmented: {class: specaugment, from: features}
  encoder:
    class: conformer_encoder
    from: augmented
    out_dim: width
    num_layers: 6
    num_heads: 4
    input_layer:
      class: conformer_conv_subsample
      out_dims: [32, 64, 64]
      filter_sizes: [[3, 3], [3, 3], [3, 3]]
      pool_sizes: [[1, 2]]
      strides: [[1, 1], [2, 1], [2, 1]]
  logits: {class: linear, from: encoder, out_dim: dim(classes) + 1}  # the last label is the blank
  search: {class: ctc_search, from: logits, vocab_of: classes}
losses:
  ctc: {class: ctc, from: logits, target: classes, use_normalized_loss: true}
metrics:
  wer: {class: wer, from: search, target: classes}
outputs: {words: search}

optimizer: {class: adamw, weight_decay: 0.01}
learning_rate: 1e-3
dynamic_learning_rate: learning_rate * piecewise_linear(epoch_continuous / num_epochs, 0, 0.01, 0.3, 1, 1, 0.01)
gradient_clip_global_norm: 5
packed_batch_size: 240_000  # samples: 30 seconds
num_epochs: 15
learning_rate_control_error_measure: dev_wer
cleanup_old_models: true
model: ../runs/digits/epoch
