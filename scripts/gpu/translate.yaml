# A Transformer encoder-decoder.
include: [engine.yaml]

train:
  class: MetaDataset
  datasets:
    source: {class: LmDataset, corpus_file: "${data}/source.txt", orth_vocab: "${words}"}
    target: {class: LmDataset, corpus_file: "${data}/target.txt", orth_vocab: "${words}"}
  data_map: {data: [source, data], classes: [target, data]}

network:
  encoder:  {class: transformer_encoder, from: data, model_dim: width, num_layers: layers}
  previous: {class: pad, from: classes, padding: [1, 0], value: 1}
  next:     {class: pad, from: classes, padding: [0, 1], value: 2}
  decoder:  {class: transformer_decoder, from: previous, encoder: encoder, model_dim: width, num_layers: layers}
losses:
  ce: {class: cross_entropy, from: decoder, target: next, use_normalized_loss: true}
