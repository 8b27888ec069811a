# A Transformer encoder-decoder of 9,626,624 parameters on Multi30k.
include: [engine.yaml]

train:
  class: MetaDataset
  datasets:
    de:
      class: LmDataset
      corpus_file: "${data}/multi30k/train.de.gz"
      orth_vocab: &pieces {class: SentencePieces, model_file: "${data}/multi30k/bpe8k.model"}
      seq_ordering: laplace:.1000
      partition_epoch: 10
    en: {class: LmDataset, corpus_file: "${data}/multi30k/train.en.gz", orth_vocab: *pieces}
  data_map: {data: [de, data], classes: [en, data]}
  seq_order_control_dataset: de
batch_size: 2000
max_seqs: 400

network:
  encoder:  {class: transformer_encoder, from: data, model_dim: 256, num_layers: 3, num_heads: 4}
  previous: {class: pad, from: classes, padding: [1, 0], value: 1}
  next:     {class: pad, from: classes, padding: [0, 1], value: 2}
  decoder:  {class: transformer_decoder, from: previous, encoder: encoder, model_dim: 256, num_layers: 3, num_heads: 4}
losses:
  ce: {class: cross_entropy, from: decoder, target: next, use_normalized_loss: true}
