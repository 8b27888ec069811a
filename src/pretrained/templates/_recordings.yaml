{# The data of a speech recogniser, which has the variables `audio` and `tokens` and the node `search`. #}
train: {class: ManifestDataset, only_if: "${train}", path: "${train}", audio: "${audio}", targets: "${tokens}", seq_ordering: random}
dev:   {class: ManifestDataset, only_if: "${dev}", path: "${dev}", audio: "${audio}", targets: "${tokens}"}
extern_data:
  data:    {audio: "${audio}"}
  classes: {vocab: "${tokens}"}

metrics:
  wer: {class: wer, from: search, target: classes, ignore_case: true, ignore_punctuation: true}
outputs: {text: search}
