# A character language model on Shakespeare's plays: 2,000 steps of 12 windows of 64 characters.
vars:
  data: ../data/shakespeare  # made by `scripts/get-data shakespeare`

train:
  class: TextWindowsDataset
  corpus_file: ${data}/input.txt.gz
  orth_vocab: &characters
    class: CharacterTargets
    labels: ["\n", " ", "!", "$", "&", "'", ",", "-", ".", "3", ":", ";", "?",
             A, B, C, D, E, F, G, H, I, J, K, L, M, N, O, P, Q, R, S, T, U, V, W, X, Y, Z,
             a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y, z]
  window: 64
  range: [0, 0.9]
  num_windows: 500 * 12  # an epoch, at random places
dev:  # the whole last tenth
  {class: TextWindowsDataset, corpus_file: "${data}/input.txt.gz", orth_vocab: *characters, window: 64, range: [0.9, 1]}

network:
  lm:
    class: transformer_decoder
    from: data
    model_dim: 128
    num_layers: 4
    num_heads: 4
    dropout: 0
    att_dropout: 0
    pos_enc: null
    layer: {class: transformer_decoder_layer, self_att: rotary_pos_causal_self_attention}
  text: {class: sample, from: lm, prompt: data, bos_label: null, max_seq_len: 60, temperature: 0.8, vocab_of: data}
losses:
  ce: {class: cross_entropy, from: lm, target: classes, use_normalized_loss: true}
outputs: {text: text}  # echo "ROMEO:" | rtrain forward configs/shakespeare.yaml --input -

optimizer: {class: adamw, betas: [0.9, 0.99], weight_decay: 0.1}
learning_rate: 2e-3
dynamic_learning_rate: learning_rate * piecewise_linear(global_train_step, 0, 0.01, 100, 1, 2000, 0.01)
gradient_clip_global_norm: 1
batch_size: 12 * 64
num_epochs: 4
model: ../runs/shakespeare/epoch
