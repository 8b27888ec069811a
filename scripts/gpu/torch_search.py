"""Beam search in plain PyTorch, with cached keys and values. No hypothesis ends, so it keeps no book of ended ones."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from .torch_models import HEADS, Batch, Transformer, padding_of, sinusoids
from .workloads import BEAM, SEARCH_STEPS, Size

# For each layer, keys and values [2, sequences, heads, time, features].
Cache = list[Tensor]


def by_heads(x: Tensor, parts: int) -> Tensor:
    return x.unflatten(2, (parts, HEADS, -1)).permute(2, 0, 3, 1, 4)


def attend(attention: nn.Module, query: Tensor, cache: Tensor, visible: Tensor | None = None) -> Tensor:
    mixed = functional.scaled_dot_product_attention(query, cache[0], cache[1], visible)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))


class SearchStep(nn.Module):
    """Feeds each hypothesis its last label, and keeps the best extensions."""

    def __init__(self, model: Transformer) -> None:
        super().__init__()
        self.embedding, self.decoder = model.target, model.layers.decoder

    def forward(
        self, labels: Tensor, scores: Tensor, past: Cache, code: Tensor, memory: Cache, visible: Tensor
    ) -> tuple[Tensor, Tensor, Cache, Tensor]:
        width = self.embedding.embedding_dim
        x = self.embedding(labels) * math.sqrt(width) + code
        caches = []
        for layer, own, encoded in zip(self.decoder.layers, past, memory, strict=True):
            first, second = layer.self_attn, layer.multihead_attn
            qkv = functional.linear(layer.norm1(x), first.in_proj_weight, first.in_proj_bias)
            qkv = by_heads(qkv.view(-1, 1, 3 * width), 3)
            caches.append(torch.cat([own, qkv[1:]], 3))
            x = x + attend(first, qkv[0], caches[-1]).view_as(x)
            # The hypotheses of a source share its keys and values.
            query = functional.linear(layer.norm2(x), second.in_proj_weight[:width], second.in_proj_bias[:width])
            x = x + attend(second, by_heads(query, 1)[0], encoded, visible)
            x = x + layer.linear2(layer.linear1(layer.norm3(x)).relu())
        logits = functional.linear(self.decoder.norm(x), self.embedding.weight)
        scores, best = (scores[..., None] + logits.float().log_softmax(2)).flatten(1).topk(BEAM)
        parents = best // logits.size(2) + BEAM * torch.arange(x.size(0), device=x.device)[:, None]
        return best % logits.size(2), scores, [cache[:, parents.flatten()] for cache in caches], parents


class BeamSearch(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.model = Transformer(size)
        self.step = SearchStep(self.model)

    def forward(self, batch: Batch) -> Tensor:
        model, (sources, longest) = self.model, batch.inputs.shape
        embedded = model.source(batch.inputs)
        width = embedded.size(2)
        codes = sinusoids(torch.arange(max(longest, SEARCH_STEPS), device=embedded.device), width).to(embedded.dtype)
        padding = padding_of(batch.input_lengths_on_device, longest)
        encoded = model.layers.encoder(embedded * math.sqrt(width) + codes[:longest], src_key_padding_mask=padding)
        memory = [
            by_heads(functional.linear(encoded, cross.in_proj_weight[width:], cross.in_proj_bias[width:]), 2)
            for cross in (layer.multihead_attn for layer in model.layers.decoder.layers)
        ]
        visible = ~padding[:, None, None]
        past = [encoded.new_empty(2, sources * BEAM, HEADS, 0, width // HEADS) for _ in memory]
        labels = batch.inputs.new_ones(sources, BEAM)
        scores = encoded.new_full((sources, BEAM), -math.inf, dtype=torch.float32)
        scores[:, 0] = 0
        history = []
        for position in range(SEARCH_STEPS):
            labels, scores, past, parents = self.step(labels, scores, past, codes[position], memory, visible)
            history += [labels, parents]
        return torch.stack(history).cpu()
