"""The training loss: cross-entropy in chunks, over the whole vocabulary or a sample of it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from textgen.models.hardware import linear

_CHUNK = 1 << 22  # logits held at once, unless that is under 256 rows


def cross_entropy(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
    """The mean loss of `features @ weight.T + bias` over the rows that are `counted`."""
    shares = counted / counted.sum().clamp(min=1)
    return _OutputLoss.apply(features, weight.to(features.dtype), bias, targets[:, None], shares)


class _OutputLoss(torch.autograd.Function):
    """The logits' gradient is softmax minus one-hot, so each chunk is used up as it is made."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, shares: Tensor
    ) -> Tensor:
        dtype = features.dtype
        rows = max(256, (_CHUNK << 5 * features.is_cuda) // len(weight))
        loss, d_features, d_weight, d_bias = shares.new_zeros(()), [], 0, 0
        for x, target, share in zip(*(t.split(rows) for t in (features, targets, shares)), strict=True):
            error = linear(x, weight, bias.to(dtype)).softmax(-1)  # [rows, vocabulary]
            right = error.gather(1, target).to(share.dtype)
            loss -= right[:, 0].clamp(min=1e-37).log() @ share
            error.scatter_(1, target, (right - 1).to(dtype))
            share = share.to(dtype)[:, None]
            d_features.append(linear(error, weight.T).mul_(share))
            d_weight += (error.T @ (x * share)).to(bias.dtype)
            d_bias += (share.T @ error)[0].to(bias.dtype)
        ctx.gradients = torch.cat(d_features), d_weight, d_bias
        return loss

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient.mul_(incoming[0]) for gradient in ctx.gradients), None, None


class Shortlist:
    """Picks the part of a large vocabulary that one step trains on.

    It holds the batch's targets and a draw of other tokens that favours common ones. Lowering each
    logit by the log of its chance of being there makes the part stand in for the whole.
    """

    def __init__(self, counts: Tensor, negatives: int) -> None:
        self.negatives = negatives
        self.log_miss = torch.log1p(-counts / (counts.sum() + 1))  # of not being one given target
        self.appeal = (counts + 1.0) ** 0.75

    def narrow(
        self, weight: Tensor, bias: Tensor, targets: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The output layer and the targets, for the shortlist alone."""
        waits = torch.rand(len(weight), generator=generator) / self.appeal
        waits[targets] = -1
        # Sizes come in steps of 128, because oneDNN compiles a kernel for each one.
        size = min((int((waits < 0).sum()) + self.negatives + 127) // 128 * 128, len(weight))
        cut, chosen = waits.topk(size, largest=False, sorted=False)
        drawn = (self.appeal[chosen] * cut.max()).clamp(0, 1) if size < len(weight) else torch.ones(size)
        chance = 1 - (1 - drawn) * (self.log_miss[chosen] * len(targets)).exp()
        places = torch.empty(len(weight), dtype=torch.long).index_copy_(0, chosen, torch.arange(size))
        return F.embedding(chosen, weight, sparse=True), bias[chosen] - chance.log(), places[targets]
