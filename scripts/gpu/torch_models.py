"""The workloads' models as one writes them in plain PyTorch: on padded batches, and with fused attention."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from .workloads import GPT_POSITIONS, Pair, Size

HEADS = 8
DROPOUT = 0.1
IGNORED = -100


@dataclass
class Batch:
    inputs: Tensor
    targets: Tensor
    # On the host, which LSTM and CTC want, and on the device.
    input_lengths: Tensor
    target_lengths: Tensor
    input_lengths_on_device: Tensor

    def previous_labels(self) -> Tensor:
        return functional.pad(self.targets.clamp_min(0), (1, 0), value=1)[:, :-1]


def padding_of(lengths: Tensor, longest: int) -> Tensor:
    return torch.arange(longest, device=lengths.device) >= lengths[:, None]


def sinusoids(positions: Tensor, width: int) -> Tensor:
    angles = positions[:, None] * 1e4 ** -torch.linspace(0, 1, width // 2, device=positions.device)
    return torch.cat([angles.sin(), angles.cos()], 1)


class Transformer(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.source, self.target = nn.Embedding(size.labels, size.width), nn.Embedding(size.labels, size.width)
        for embedding in (self.source, self.target):
            nn.init.xavier_uniform_(embedding.weight)
        self.layers = nn.Transformer(
            size.width, HEADS, size.layers, size.layers, 4 * size.width, DROPOUT, batch_first=True, norm_first=True
        )

    def embed(self, x: Tensor) -> Tensor:
        codes = sinusoids(torch.arange(x.size(1), device=x.device), x.size(2))
        return functional.dropout(x * math.sqrt(x.size(2)) + codes, DROPOUT)

    def forward(self, batch: Batch) -> Tensor:
        padding = padding_of(batch.input_lengths_on_device, batch.inputs.size(1))
        hidden = self.layers(
            self.embed(self.source(batch.inputs)),
            self.embed(self.target(batch.previous_labels())),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(batch.targets.size(1), padding.device),
            tgt_is_causal=True,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        logits = functional.linear(hidden, self.target.weight)
        return functional.cross_entropy(logits.flatten(0, 1), batch.targets.flatten(), ignore_index=IGNORED)


def feed_forward(width: int) -> nn.Module:
    layers = [nn.Linear(width, 4 * width), nn.SiLU(), nn.Dropout(DROPOUT), nn.Linear(4 * width, width)]
    return nn.Sequential(nn.LayerNorm(width), *layers, nn.Dropout(DROPOUT))


class ConformerLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = feed_forward(width), feed_forward(width)
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.position = nn.Linear(width, width, bias=False)
        self.biases = nn.Parameter(torch.zeros(2, HEADS, 1, width // HEADS))
        self.attended = nn.Sequential(nn.Linear(width, width), nn.Dropout(DROPOUT))
        self.gated = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        depthwise = nn.Conv1d(width, width, 31, padding="same", groups=width)
        self.convolution = nn.Sequential(depthwise, nn.BatchNorm1d(width), nn.SiLU())
        self.convolved = nn.Sequential(nn.Linear(width, width), nn.Dropout(DROPOUT))
        self.norm = nn.LayerNorm(width)

    def attend(self, x: Tensor, padding: Tensor, codes: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        length = x.size(1)
        by_distance = (q + self.biases[1]) @ self.position(codes).unflatten(1, (HEADS, -1)).permute(1, 2, 0)
        shifted = by_distance.flatten(2)[..., length - 1 : -1].unflatten(2, (length, -1))[..., :length]
        offsets = (shifted / math.sqrt(q.size(3))).masked_fill(padding[:, None, None], -math.inf)
        mixed = functional.scaled_dot_product_attention(q + self.biases[0], k, v, offsets, DROPOUT)
        return self.attended(mixed.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor, padding: Tensor, codes: Tensor) -> Tensor:
        x = x + self.first(x) / 2
        x = x + self.attend(x, padding, codes)
        x = x + self.convolved(self.convolution(self.gated(x).masked_fill(padding[..., None], 0).mT).mT)
        return self.norm(x + self.second(x) / 2)


class Conformer(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        # The values of the mel filters do not change the time.
        self.register_buffer("filters", torch.rand(257, 80))
        self.subsampling = nn.Sequential(
            *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d((1, 2))),
            *(nn.Conv2d(32, 64, 3, (2, 1), 1), nn.ReLU(), nn.Conv2d(64, 64, 3, (2, 1), 1), nn.ReLU()),
        )
        self.projection = nn.Sequential(nn.Linear(40 * 64, size.width, bias=False), nn.Dropout(DROPOUT))
        self.layers = nn.ModuleList(ConformerLayer(size.width) for _ in range(size.layers))
        self.logits = nn.Linear(size.width, size.labels + 1)

    def forward(self, batch: Batch) -> Tensor:
        def frames_of(samples: Tensor) -> Tensor:
            return ((samples - 400) // 160 + 4) // 4

        power = torch.fft.rfft(batch.inputs.unfold(1, 400, 160) * self.window, 512).abs().square()
        features = (power @ self.filters).clamp_min(1e-10).log10()
        x = self.projection(self.subsampling(features[:, None]).transpose(1, 2).flatten(2))
        padding = padding_of(frames_of(batch.input_lengths_on_device), x.size(1))
        codes = sinusoids(torch.arange(1 - x.size(1), x.size(1), device=x.device), x.size(2))
        for layer in self.layers:
            x = layer(x, padding, codes)
        scores = self.logits(x).float().log_softmax(2).transpose(0, 1)
        lengths = frames_of(batch.input_lengths), batch.target_lengths
        return functional.ctc_loss(scores, batch.targets.clamp_min(0), *lengths, scores.size(2) - 1, zero_infinity=True)


class LanguageModel(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.embedding = nn.Embedding(size.labels, size.width)
        self.lstm = nn.LSTM(size.width, size.width, size.layers, dropout=DROPOUT)
        self.logits = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(size.width, size.labels))

    def forward(self, batch: Batch) -> Tensor:
        def packed(x: Tensor) -> Tensor:
            return nn.utils.rnn.pack_padded_sequence(x, batch.target_lengths + 1, True, enforce_sorted=False)

        hidden, _ = self.lstm(packed(self.embedding(batch.previous_labels())))
        return functional.cross_entropy(self.logits(hidden.data), packed(batch.targets).data)


class GptLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.attended = nn.Linear(width, width)
        layers = [nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)]
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), *layers)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attended(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Gpt(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.embedding = nn.Embedding(size.labels, size.width)
        nn.init.xavier_uniform_(self.embedding.weight)
        self.positions = nn.Parameter(torch.zeros(GPT_POSITIONS, size.width))
        self.layers = nn.Sequential(*(GptLayer(size.width) for _ in range(size.layers)), nn.LayerNorm(size.width))

    def forward(self, batch: Batch) -> Tensor:
        hidden = self.layers(self.embedding(batch.previous_labels()) + self.positions)
        logits = functional.linear(hidden, self.embedding.weight)
        return functional.cross_entropy(logits.flatten(0, 1), batch.targets.flatten())


MODELS: dict[str, Callable[[Size], nn.Module]] = {
    "translate": Transformer,
    "speech": Conformer,
    "lm": LanguageModel,
    "gpt": Gpt,
}


def make_batch(pairs: list[Pair], size: Size, noise: Tensor | None, device: str) -> Batch:
    """Recordings are views of `noise`, so that they do not count as the model's memory."""
    inputs, targets = torch.tensor(pairs).T.contiguous()
    shape = (len(pairs), int(inputs.max()))
    values = (
        torch.randint(size.labels, shape, device=device) if noise is None else noise[: math.prod(shape)].view(shape)
    )
    # With room for the end label.
    labels = torch.randint(size.labels, (len(pairs), int(targets.max()) + 1))
    labels.masked_fill_(padding_of(targets + 1, labels.size(1)), IGNORED)
    return Batch(values, labels.to(device), inputs, targets, inputs.to(device))
