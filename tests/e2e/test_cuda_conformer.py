"""The options of the Conformer's convolution block give the CPU's numbers on a GPU."""

import pytest
from conftest import DEVICE

pytestmark = pytest.mark.device

CONFORMER = """
train: {class: LmDataset, corpus_file: dev.txt, orth_vocab: &words {vocab_file: vocab.txt}}
dev: {class: LmDataset, corpus_file: dev.txt, orth_vocab: *words}
network:
  longer:  {class: pad, from: data, padding: [4, 4]}
  frames:  {class: embedding, from: longer, out_dim: 12}
  encoder: {class: conformer_encoder, from: frames, out_dim: 12, ff_dim: 8, num_heads: 2, num_layers: 1, att_dropout: 0}
  logits:  {class: linear, from: encoder, out_dim: dim(data) + 1}
losses:
  ctc: {class: ctc, from: logits, target: data, use_normalized_loss: true}
optimizer: sgd
learning_rate: 0.1
batch_size: 1000
max_seqs: 4
num_epochs: 1
"""


@pytest.mark.parametrize(
    ("norm", "taps"),
    [
        ("{class: batch_norm}", 32),
        ("{affine: false, momentum: 0.5}", 51),
        ("{class: layer_norm}", 1),
        ("{class: rms_norm}", 9),
    ],
)
def test_the_convolution_block_trains_and_scores_as_on_the_cpu(project, norm, taps):
    project.write("config.yaml", CONFORMER)
    for run, device in ("cpu", "cpu"), ("gpu", DEVICE):
        done = project.train(
            f"device={device}",
            f"model={run}/epoch",
            f"network.encoder.conv_norm={norm}",
            f"network.encoder.conv_kernel_size={taps}",
        )
        assert "turned off" not in done.stderr
    (expected,), (found,) = project.events("epoch", "cpu"), project.events("epoch", "gpu")
    assert found["scores"] == pytest.approx(expected["scores"], rel=1e-3)
