"""Two ways to multiply a token's vector by a weight matrix: exactly, or in 8 bits.

NumPy and torch each keep threads that spin while they wait for work. A loop that wakes both runs
fifty times slower, so every product large enough to be shared among threads goes to torch.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from textgen.models.hardware import packed

Array = NDArray[np.float32]
SMALL = 400_000  # weights; NumPy multiplies one row by fewer on the calling thread


class Exact:
    """x @ weight.T + bias, for x of [rows, in]."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight = weight.detach()
        self.bias = torch.zeros(len(weight)) if bias is None else bias.detach()
        self._small = (self.weight.numpy().T, self.bias.numpy()[None]) if weight.numel() < SMALL else None

    def __call__(self, x: Array) -> Array:
        if self._small and len(x) == 1:
            return x @ self._small[0] + self._small[1]
        return self._in_torch(torch.from_numpy(x)).numpy()

    @cached_property
    def _in_torch(self) -> Callable[[Tensor], Tensor]:
        return packed(self.weight, 8, self.bias)


class Rounded:
    """The same for one row, from a quarter of the bytes. Reading the weights is most of a step."""

    def __init__(self, exact: Exact, typical: Array) -> None:
        """`typical` holds inputs that the layer really gets: [rows, in]."""
        # Their mean goes into the bias, in full precision, and only the rest is rounded.
        self.centre = typical.mean(0, keepdims=True)
        self.bias = exact(self.centre)
        scales = exact.weight.abs().amax(1, keepdim=True) / 127 + 1e-30
        self.weight, self.scales = (exact.weight / scales).round_().to(torch.int8).T, scales.numpy().T

    def __call__(self, x: Array) -> Array:
        x = x - self.centre
        sizes = np.abs(x)
        scale = sizes.item(sizes.argmax()) / 127 + 1e-30
        x /= scale
        sums = torch._int_mm(torch.from_numpy(np.rint(x).astype(np.int8)), self.weight)
        result = sums.numpy().astype(np.float32)
        result *= self.scales
        result *= scale
        result += self.bias
        return result
