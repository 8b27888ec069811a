# A language model of GPT-2's size, 124 million parameters, for one GPU. It has not been trained at this size.
vars:
  # The folder holds GPT-2's tokenizer.json, dev.txt, and files.txt, which names the files of training text, one a line.
  data: ../data/text
  width: 768
  layers: 12
  context: 1024
  tokens: {class: HuggingFaceTokenizer, file: "${data}/tokenizer.json"}

train:  # an epoch takes a hundredth of the files, so there should be at least 100
  class: DistributeFilesDataset
  files: ${data}/files.txt
  partition_epoch: 100
  seq_ordering: random
  dataset: {class: TextWindowsDataset, corpus_file: "${files}", orth_vocab: "${tokens}", window: context,
            seq_ordering: random}
dev: {class: TextWindowsDataset, corpus_file: "${data}/dev.txt", orth_vocab: "${tokens}", window: context}

network:
  lm:
    class: transformer_decoder
    from: data
    model_dim: width
    num_layers: layers
    num_heads: width / 64
    ff_activation: gelu_tanh
    dropout: 0
    att_dropout: 0
    pos_enc: null
    layer: {self_att: rotary_pos_causal_self_attention}
  text: {class: sample, from: lm, prompt: data, bos_label: null, top_p: 0.95, vocab_of: data}
losses:
  ce: {class: cross_entropy, from: lm, target: classes, use_normalized_loss: true}
outputs: {text: text}
calculate_exp_loss: true

torch_amp: bfloat16
optimizer: {class: adamw, betas: [0.9, 0.95], weight_decay: 0.1}
learning_rate: 6e-4
dynamic_learning_rate: learning_rate * piecewise_linear(epoch_continuous / num_epochs, 0, 0.01, 0.03, 1, 0.7, 1, 1, 0.01)
gradient_clip_global_norm: 1
packed_batch_size: 32 * context
accum_grad_multiple_step: 16  # half a million tokens an update
num_epochs: 100  # one pass
cleanup_old_models: true
model: ../runs/gpt2/epoch
