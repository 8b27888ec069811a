# A language model of two LSTM layers.
include: [engine.yaml]

train: {class: LmDataset, corpus_file: "${data}/text.txt", orth_vocab: "${words}"}

network:
  previous:  {class: pad, from: data, padding: [1, 0], value: 1}
  next:      {class: pad, from: data, padding: [0, 1], value: 2}
  embedding: {class: embedding, from: previous, out_dim: width}
  lstm1:     {class: lstm, from: embedding, out_dim: width}
  drop1:     {class: dropout, from: lstm1, drop_prob: 0.1}
  lstm2:     {class: lstm, from: drop1, out_dim: width}
  drop2:     {class: dropout, from: lstm2, drop_prob: 0.1}
  logits:    {class: linear, from: drop2, out_dim: labels}
losses:
  ce: {class: cross_entropy, from: logits, target: next, use_normalized_loss: true}
