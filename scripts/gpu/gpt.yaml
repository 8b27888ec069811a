# A language model of GPT-2's shape, on sequences of 1,024 positions.
include: [engine.yaml]

train: {class: LmDataset, corpus_file: "${data}/text.txt", orth_vocab: "${words}"}

network:
  previous: {class: pad, from: data, padding: [1, 0], value: 1}
  next:     {class: pad, from: data, padding: [0, 1], value: 2}
  decoder:
    class: transformer_decoder
    from: previous
    model_dim: width
    num_layers: layers
    num_heads: width / 64
    ff_activation: gelu_tanh
    pos_enc: {class: learned_positional_encoding, max_length: 1024}
    input_embedding_scale: 1
    dropout: 0
    att_dropout: 0
losses:
  ce: {class: cross_entropy, from: decoder, target: next, use_normalized_loss: true}
