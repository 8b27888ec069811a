# What the workloads share. bench.py sets `vars`, the device, the precision and `model`.
vars:
  data: .
  width: 64
  layers: 1
  labels: 100
  batch: 1000
  steps: 8
  words: {vocab_file: "${data}/vocab.txt"}
optimizer: {class: adamw}
learning_rate: 1e-4
gradient_clip_global_norm: 5
rf_dropout_broadcast: false
batch_size: batch
loader_threads: 4
num_epochs: 1
