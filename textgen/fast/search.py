"""Find where a point falls in a running sum, without making the whole sum."""

import functools

import numpy as np
from numpy.typing import NDArray

BLOCK = 128


def place_in_running_sum(weights: NDArray[np.float32], share: float) -> int:
    """`searchsorted(weights.cumsum(), share * weights.sum())`: first among blocks, then inside one."""
    ends = np.add.accumulate(np.add.reduceat(weights, _block_starts(len(weights))).astype(float))
    block = int(ends.searchsorted(point := share * ends[-1], "right"))
    before = ends[block - 1] if block else 0.0
    inside = np.add.accumulate(weights[block * BLOCK : (block + 1) * BLOCK].astype(float))
    share = min((point - before) / (ends[block] - before), 1 - 1e-12)
    return block * BLOCK + int(inside.searchsorted(share * inside[-1], "right"))


@functools.lru_cache(64)
def _block_starts(size: int) -> NDArray[np.intp]:
    return np.arange(0, size, BLOCK)
