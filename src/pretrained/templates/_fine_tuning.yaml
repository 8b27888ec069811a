optimizer: {class: adamw, weight_decay: 0.01}
learning_rate: {{ learning_rate }}
dynamic_learning_rate: learning_rate * piecewise_linear(epoch_continuous / num_epochs, 0, 0.01, 0.1, 1, 1, 0.01)
gradient_clip_global_norm: 1
num_epochs: 2
rf_dropout_broadcast: false
