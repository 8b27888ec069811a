# What the workloads share. `compare` sets `model` to a scratch folder, and BENCH_DATA to the corpora.
vars: {data: "${env:BENCH_DATA}"}
optimizer: {class: adamw, weight_decay: 0.01}
learning_rate: 1.0e-3
dynamic_learning_rate: learning_rate * min(1, (global_train_step + 1) / 200)
gradient_clip_global_norm: 5.0
num_epochs: 2
