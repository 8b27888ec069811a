# The transducer of digits-transducer.yaml, limited to the past and to the rest of a chunk of 320 ms.
include: [digits-transducer.yaml]

# The peak of a whole recording is not known while it is being made.
train: {audio: {peak_normalization: false}}
dev:   {audio: {peak_normalization: false}}
eval:  {audio: {peak_normalization: false}}

network:
  # In evaluation a batch norm works frame by frame.
  normalized: {class: batch_norm, from: features}
  # A label comes a little after its word, so the last one needs some frames of silence.
  flushed:    {class: pad, from: normalized, padding: [0, 16]}
  augmented:  {from: flushed}
  encoder:
    input_layer: {padding: causal}
    conv_padding: causal
    conv_kernel_size: 16
    encoder_layer: {self_att: {window: {chunk_size: 8, left: 32}}}  # in frames of 40 ms

model: ../runs/digits-streaming/epoch
