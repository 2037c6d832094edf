"""Dropout that draws from a generator of its own, so that cells can train side by side repeatably."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

LEVELS = 256  # each element gets one random byte, which is several times cheaper than a random float


@dataclass(frozen=True)
class Dropout:
    """Only training passes one to the network, so only training drops anything."""

    share: float = 0.0
    weight_share: float = 0.0
    generator: torch.Generator | None = None

    def __call__(self, x: Tensor) -> Tensor:
        """Between layers: Zaremba et al. (2014), "Recurrent neural network regularization"."""
        return self.drop(x, self.share)

    def weights(self, network: nn.Module) -> dict[str, Tensor]:
        """Weight drop: recurrent matrices with holes in them, to use for one whole window.

        Merity et al. (2017), "Regularizing and optimizing LSTM language models".
        """
        named = network.named_parameters() if self.weight_share else ()
        return {name: self.drop(w, self.weight_share) for name, w in named if name.endswith("weight_hh")}

    def drop(self, x: Tensor, share: float) -> Tensor:
        """Zero about `share` of the elements, and scale up the rest to keep the mean."""
        dropped = round(share * LEVELS)
        if not dropped:
            return x
        bits = torch.empty(math.ceil(x.numel() / 8), dtype=torch.int64, device=x.device)
        noise = bits.random_(-(2**63), None, generator=self.generator).view(torch.uint8)
        kept = noise[: x.numel()].view(x.shape).ge_(dropped).to(x.dtype)
        return x * kept * (LEVELS / (LEVELS - dropped))


NO_DROPOUT = Dropout()
