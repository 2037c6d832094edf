"""The training loss: cross-entropy in chunks, over the whole vocabulary or a sample of it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from textgen.models.hardware import linear

_CHUNK = 1 << 22  # logits held at once, unless that is under 256 rows


def cross_entropy(
    features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, counted: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean loss over the `counted` rows, and the probability of each row's target."""
    shares = counted / counted.sum().clamp(min=1)
    return _OutputLoss.apply(features, weight.to(features.dtype), bias, targets[:, None], shares)


class _OutputLoss(torch.autograd.Function):
    """The logits' gradient is softmax minus one-hot, so each chunk is used up as it is made."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, shares: Tensor
    ) -> tuple[Tensor, Tensor]:
        dtype = features.dtype
        rows = max(256, (_CHUNK << 5 * features.is_cuda) // len(weight))
        rights, d_features, d_weight, d_bias = [], [], 0, 0
        for x, target, share in zip(*(t.split(rows) for t in (features, targets, shares)), strict=True):
            error = linear(x, weight, bias.to(dtype)).softmax(-1)  # [rows, vocabulary]
            right = error.gather(1, target).to(share.dtype)
            rights.append(right[:, 0])
            error.scatter_(1, target, (right - 1).to(dtype))
            share = share.to(dtype)[:, None]
            d_features.append(linear(error, weight.T).mul_(share))
            d_weight += (error.T @ (x * share)).to(bias.dtype)
            d_bias += (share.T @ error)[0].to(bias.dtype)
        ctx.gradients = torch.cat(d_features), d_weight, d_bias
        ctx.mark_non_differentiable(right := torch.cat(rights).clamp(min=1e-37))
        return -right.log() @ shares, right

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient.mul_(incoming[0]) for gradient in ctx.gradients), None, None


class Shortlist:
    """Picks the part of a large vocabulary that one step trains on.

    It holds the batch's targets and a draw of other tokens that favours common ones. Taking from each
    logit the log of its chance of being there makes the part stand in for the whole.
    """

    def __init__(self, counts: Tensor, negatives: int) -> None:
        self.negatives = negatives
        self.log_miss = torch.log1p(-counts / (counts.sum() + 1))  # of not being one given target
        self.appeal = (counts + 1.0) ** 0.75

    def loss(
        self, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, counted: Tensor,
        generator: torch.Generator,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """The loss to learn from, and an estimate of the loss under the whole softmax."""
        chosen, chance = self.draw(targets, generator)
        places = torch.empty(len(weight), dtype=torch.long).index_copy_(0, chosen, torch.arange(len(chosen)))
        weight, bias = F.embedding(chosen, weight, sparse=True), bias[chosen] - chance.log()
        loss, right = cross_entropy(features, weight, bias, places[targets], counted)
        # A row's own target was sure to be on the list, so for the estimate its correction is undone.
        own = right * chance[places[targets]]
        return loss, -(
            (own / (1 - right + own)).clamp(min=1e-37).log() * counted
        ).sum() / counted.sum().clamp(min=1)

    def draw(self, targets: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The tokens on the list, and the chance that each had of being there."""
        waits = torch.rand(len(self.appeal), generator=generator) / self.appeal
        waits[targets] = -1
        # Sizes come in steps of 128, because oneDNN compiles a kernel for each one.
        size = min((int((waits < 0).sum()) + self.negatives + 127) // 128 * 128, len(waits))
        cut, chosen = waits.topk(size, largest=False, sorted=False)
        drawn = (self.appeal[chosen] * cut.max()).clamp(0, 1) if size < len(waits) else torch.ones(size)
        return chosen, 1 - (1 - drawn) * (self.log_miss[chosen] * len(targets)).exp()
