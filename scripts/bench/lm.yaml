# A two-layer LSTM language model of 3,999,552 parameters on the English side of Multi30k.
include: [engine.yaml]

train:
  class: LmDataset
  corpus_file: "${data}/multi30k/train.en.gz"
  orth_vocab: {class: SentencePieces, model_file: "${data}/multi30k/bpe8k.model"}
  seq_ordering: random
  partition_epoch: 10
batch_size: 1000
max_seqs: 400

network:
  previous:  {class: pad, from: data, padding: [1, 0], value: 1}
  next:      {class: pad, from: data, padding: [0, 1], value: 2}
  embedding: {class: embedding, from: previous, out_dim: 128}
  lstm1:     {class: lstm, from: embedding, out_dim: 256}
  drop1:     {class: dropout, from: lstm1, drop_prob: 0.1}
  lstm2:     {class: lstm, from: drop1, out_dim: 256}
  drop2:     {class: dropout, from: lstm2, drop_prob: 0.1}
  logits:    {class: linear, from: drop2, out_dim: dim(data)}
losses:
  ce: {class: cross_entropy, from: logits, target: next, use_normalized_loss: true}
