# The Conformer of digits.yaml as a transducer. Its CTC loss stays, and helps the encoder along.
include: [digits.yaml]

network:
  acoustic: {class: linear, from: encoder, out_dim: width}
  # The history is the last two labels. Before the first it is label 0, which the empty window tells from a real one.
  previous: {class: pad, from: classes, padding: [1, 0], value: 0}
  embedded: {class: embedding, from: previous, out_dim: 64}
  history:  {class: conv, from: embedded, out_dim: width, filter_size: 2, padding: causal}
  joint:    {class: joint, from: [acoustic, history], out_dim: dim(classes) + 1}  # the last label is the blank
  search:   {class: transducer_search, from: joint, beam_size: 4, vocab_of: classes}
losses:
  ctc:  {scale: 0.3}
  rnnt: {class: transducer, from: joint, target: classes, topology: monotonic, use_normalized_loss: true}

optimizer: {class: muon, weight_decay: 0.1}
learning_rate: 2e-3
num_epochs: 11
model: ../runs/digits-transducer/epoch
