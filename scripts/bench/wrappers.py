"""Other people's encoders, unchanged, each behind the few lines that rtrain's node `python` needs."""

from typing import Any

import torch
import torchaudio
from i6_models.assemblies import conformer, e_branchformer
from i6_models.config import ModuleFactoryV1
from i6_models.parts import conformer as parts
from i6_models.parts import e_branchformer as branches
from i6_models.parts.frontend.vgg_act import VGG4LayerActFrontendV1, VGG4LayerActFrontendV1Config


class TorchaudioConformer(torch.nn.Module):
    def __init__(self, features: int, size: int, layers: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.front = torch.nn.Conv1d(features, size, 4, stride=4)
        self.encoder = torchaudio.models.Conformer(size, 4, 4 * size, layers, 31, dropout)
        self.output = torch.nn.Linear(size, classes)

    def forward(self, x: Any, lengths: Any) -> tuple[Any, Any]:
        y, lengths = self.encoder(self.front(x.transpose(1, 2)).transpose(1, 2), lengths // 4)
        return self.output(y), lengths


class I6Encoder(torch.nn.Module):
    def __init__(self, features: int, size: int, layers: int, classes: int, dropout: float, branches_too: bool) -> None:
        super().__init__()
        pools = [(2, 1), None, None] * 2
        vgg = VGG4LayerActFrontendV1Config(features, 8, 16, 16, 8, (3, 3), None, *pools, torch.nn.ReLU(), size)
        front = ModuleFactoryV1(VGG4LayerActFrontendV1, vgg)
        feed_forward = parts.ConformerPositionwiseFeedForwardV1Config(size, 4 * size, dropout)
        attention = parts.ConformerMHSAV1Config(size, 4, dropout, dropout)
        if branches_too:
            gating = branches.ConvolutionalGatingMLPV1Config(size, 4 * size, 31, dropout)
            block = e_branchformer.EbranchformerBlockV1Config(
                feed_forward, attention, gating, branches.MergerV1Config(size, 31, dropout)
            )
            self.encoder = e_branchformer.EbranchformerEncoderV1(
                e_branchformer.EbranchformerEncoderV1Config(layers, front, block)
            )
        else:
            convolution = parts.ConformerConvolutionV1Config(
                size, 31, dropout, torch.nn.SiLU(), torch.nn.BatchNorm1d(size)
            )
            block = conformer.ConformerBlockV1Config(feed_forward, attention, convolution)
            self.encoder = conformer.ConformerEncoderV1(conformer.ConformerEncoderV1Config(layers, front, block))
        self.output = torch.nn.Linear(size, classes)

    def forward(self, x: Any, lengths: Any) -> tuple[Any, Any]:
        y, mask = self.encoder(x, torch.arange(x.shape[1], device=x.device) < lengths[:, None])
        return self.output(y), mask.sum(1)


def same(x: Any, lengths: Any) -> Any:
    return x
