# A Conformer with CTC, from the waveform.
include: [engine.yaml]

train: {class: ManifestDataset, path: "${data}/manifest.jsonl", targets: "${words}"}

network:
  features: {class: log_mel, from: data, out_dim: 80}
  encoder:
    class: conformer_encoder
    from: features
    out_dim: width
    num_layers: layers
    num_heads: 8
    conv_kernel_size: 31
    input_layer:
      class: conformer_conv_subsample
      out_dims: [32, 64, 64]
      filter_sizes: [[3, 3], [3, 3], [3, 3]]
      pool_sizes: [[1, 2]]
      strides: [[1, 1], [2, 1], [2, 1]]
  logits: {class: linear, from: encoder, out_dim: labels + 1}
losses:
  ctc: {class: ctc, from: logits, target: classes, use_normalized_loss: true}
