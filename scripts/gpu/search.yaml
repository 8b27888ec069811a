# Beam search with the start values of the translation model, so that every hypothesis runs to the full length.
include: [translate.yaml]

vars: {beam: 5, longest: 40}
network:
  search: {class: beam_search, from: decoder, bos_label: 1, eos_label: 2, beam_size: beam, max_seq_len: longest, vocab_of: classes}
outputs: {translation: search}
learning_rate: 0
batch_size: 1_000_000
max_seqs: batch
