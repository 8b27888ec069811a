# test_schema.py checks this config, so that the schema gets options that no other test reaches from the top.
train: {class: LmDataset, corpus_file: rare_options.yaml, orth_vocab: Utf8ByteTargets}
network:
  encoder: {class: transformer_encoder, from: data, num_layers: 1, layer: &own {ff: feed_forward, norm: rms_norm}}
  decoder: {class: transformer_decoder, from: data, encoder: encoder, num_layers: 1, layer: *own}
  best: {class: ctc_search, from: decoder, vocab_of: data}
losses:
  ce: {class: cross_entropy, from: decoder, target: data}
metrics:
  bleu: {class: bleu, from: best, target: data}
  cer: {class: cer, from: best, target: data}
  sequences: {class: sequence_error, from: best, target: data}
  wer: {class: wer, from: best, target: data}
optimizer: {class: adamw, param_groups: [{match: "encoder.*", learning_rate_multiplier: 0.5, weight_decay: 0}]}
batch_size: 1000
torch_amp: {dtype: bfloat16}
torch_distributed: {reduce_type: param}
