# A Conformer with CTC on the 960 hours of LibriSpeech, for one GPU. It has not been trained at this size.
# Make the subwords first:
#   rtrain vocab configs/librispeech-ctc.yaml --type unigram --size 1000 --output data/LibriSpeech/pieces.model
vars:
  data: ../data/LibriSpeech  # the archives of openslr.org/12, unpacked
  width: 512
  layers: 12
  pieces: {class: SentencePieces, model_file: "${data}/pieces.model"}

train:
  class: ManifestDataset
  path: ["${data}/train-clean-100", "${data}/train-clean-360", "${data}/train-other-500"]
  audio: {sample_rate: 16000, speed_perturbation: [0.9, 1, 1.1]}
  targets: ${pieces}
  seq_ordering: random
  partition_epoch: 10
dev:  {class: ManifestDataset, path: "${data}/dev-other", audio: &audio {sample_rate: 16000}, targets: "${pieces}"}
eval: {class: ManifestDataset, path: "${data}/test-other", audio: *audio, targets: "${pieces}"}
eval_datasets:
  dev_clean:  {class: ManifestDataset, path: "${data}/dev-clean", audio: *audio, targets: "${pieces}"}
  test_clean: {class: ManifestDataset, path: "${data}/test-clean", audio: *audio, targets: "${pieces}"}
score_datasets: [dev]  # the test sets stay unseen until `rtrain eval --dataset eval`

network:
  features:  {class: log_mel, from: data, out_dim: 80}
  augmented: {class: specaugment, from: features, steps: [5000, 15000, 25000]}
  encoder:
    class: conformer_encoder
    from: augmented
    out_dim: width
    num_layers: layers
    num_heads: 8
    input_layer:  # 25 frames a second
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

torch_amp: bfloat16
optimizer: {class: adamw, betas: [0.9, 0.98], weight_decay: 0.01}
learning_rate: 8e-4
dynamic_learning_rate: learning_rate * piecewise_linear(epoch_continuous / num_epochs, 0, 0.01, 0.3, 1, 1, 0.001)
gradient_clip_global_norm: 5
packed_batch_size: 600 * 16000  # samples: ten minutes
num_epochs: 500  # 50 passes over the corpus
learning_rate_control_error_measure: dev_wer
cleanup_old_models: true
model: ../runs/librispeech-ctc/epoch
