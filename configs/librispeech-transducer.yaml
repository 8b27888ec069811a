# The Conformer of librispeech-ctc.yaml as a pruned transducer. It has not been trained at this size.
include: [librispeech-ctc.yaml]

network:
  acoustic: {class: linear, from: encoder, out_dim: width}
  previous: {class: pad, from: classes, padding: [1, 0], value: 1}  # piece 1 starts a sentence
  embedded: {class: embedding, from: previous, out_dim: width / 2}
  history:  {class: lstm, from: embedded, out_dim: width}
  joint:    {class: joint, from: [acoustic, history], out_dim: dim(classes) + 1}
  search:   {class: transducer_search, from: joint, beam_size: 4, vocab_of: classes}
losses:
  ctc:  {scale: 0.3}
  rnnt: {class: transducer, from: joint, target: classes, prune_range: 5, use_normalized_loss: true}

model: ../runs/librispeech-transducer/epoch
