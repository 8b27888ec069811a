# A Conformer with CTC, of 3,282,939 parameters, on strings of spoken digits.
include: [engine.yaml]

train:
  class: OggZipDataset
  path: "${data}/digits/train.zip"
  audio: {features: raw, sample_rate: 8000}
  targets: {vocab_file: "${data}/digits/words.vocab.gz", unknown_label: null}
  seq_ordering: laplace:.200
  partition_epoch: 2
batch_size: 320000
max_seqs: 100

network:
  features:  {class: log_mel, from: data, out_dim: 40, sampling_rate: 8000}
  augmented: {class: specaugment, from: features}
  encoder:
    class: conformer_encoder
    from: augmented
    out_dim: 144
    num_layers: 6
    num_heads: 4
    input_layer:
      class: conformer_conv_subsample
      out_dims: [32, 64, 64]
      filter_sizes: [[3, 3], [3, 3], [3, 3]]
      pool_sizes: [[1, 2]]
      strides: [[1, 1], [2, 1], [2, 1]]
  logits: {class: linear, from: encoder, out_dim: dim(classes) + 1}
losses:
  ctc: {class: ctc, from: logits, target: classes, use_normalized_loss: true}
