# The Conformer of digits.yaml with an attention decoder beside CTC. The two are trained and decoded together.
include: [digits.yaml]
vars:
  vocabulary:  # the decoder needs one more label, to start and end a sequence
    vocab_file: !delete
    labels: [zero, one, two, three, four, five, six, seven, eight, nine, </s>]

network:
  # Absolute positions tell the decoder which of two equal digits it has reached.
  encoder:  {pos_enc: sinusoidal_positional_encoding, input_embedding_scale: 1}
  previous: {class: pad, from: classes, padding: [1, 0], value: 10}
  next:     {class: pad, from: classes, padding: [0, 1], value: 10}
  decoder:  {class: transformer_decoder, from: previous, encoder: encoder, model_dim: width, num_layers: 2, num_heads: 4}
  search:
    class: beam_search
    from: decoder
    weight: 0.3
    scorers:
      ctc: {class: ctc, from: logits, weight: 0.7}
    bos_label: 10
    eos_label: 10
    beam_size: 4
    length_normalization_exponent: 0
    vocab_of: classes
losses:
  ce: {class: cross_entropy, from: decoder, target: next, label_smoothing: 0.1, use_normalized_loss: true, scale: 0.5}

optimizer: {class: muon, weight_decay: 0.1}
learning_rate: 2e-3
num_epochs: 20
model: ../runs/digits-joint/epoch
