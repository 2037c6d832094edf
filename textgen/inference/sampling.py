"""Draw text from a model: logits to probabilities, one draw, and the loop.

It is in NumPy, because for a single row of numbers a call into torch costs more than its arithmetic.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from textgen.data.vocabulary import EOS
from textgen.inference.step import Array, Step, overflowed
from textgen.settings import Sampling

GREEDY = 1e-6  # a temperature below this always takes the likeliest token
BLOCK = 128  # tokens: see `sample`


def logits_to_probs(logits: Array, temperature: float, top_k: int = 0, top_p: float = 1.0) -> Array:
    """softmax(logits / temperature), cut to the top k and then to the top p. logits: [vocabulary]."""
    logits[:EOS] = -np.inf  # <unk>, <pad> and <bos> are never drawn
    best = logits.argmax()
    if not math.isfinite(logits[best]):
        raise overflowed()
    if temperature < GREEDY:
        probs = np.zeros_like(logits)
        probs[best] = 1
        return probs
    probs = np.exp((logits - logits[best]) * (1 / temperature))  # at most 1, so it cannot overflow
    if 0 < top_k < len(probs):
        probs *= logits >= np.partition(logits, -top_k)[-top_k]
    if top_p < 1:  # keep the fewest tokens that together hold top_p
        total = probs.sum()
        ranked = np.sort(probs[probs >= (1 - top_p) * total / len(probs) / 2])[
            ::-1
        ]  # none rarer can be needed
        probs *= probs >= ranked[min(len(ranked) - 1, ranked.cumsum().searchsorted(top_p * total))]
    probs *= 1 / probs.sum()
    return probs


def sample(probs: Array, random: np.random.Generator) -> int:
    """Draw one token: first a block of tokens and then one inside it, which saves a long running sum."""
    start = BLOCK * _draw(np.add.reduceat(probs, np.arange(0, len(probs), BLOCK)), random)
    return start + _draw(probs[start : start + BLOCK], random)


def _draw(weights: Array, random: np.random.Generator) -> int:
    """Lay the weights end to end, and see which one a random point falls in."""
    ends = np.add.accumulate(weights.astype(float))
    return int(ends.searchsorted(random.random() * ends[-1], "right"))


class Text(Protocol):
    """A text being written: see `generation.py`."""

    settings: Sampling
    random: np.random.Generator
    last: int  # its latest token
    state: list[Array]  # the network's, before it has read that token
    done: bool

    def restrict(self, logits: Array) -> Array: ...  # rules tokens out, as an acrostic does
    def append(self, token: int) -> None: ...


def generate(step: Step, texts: Sequence[Text], count: int) -> None:
    """Add `count` tokens to each text, or fewer if one of them ends. The texts are one batch."""
    state = [np.concatenate(parts) for parts in zip(*(text.state for text in texts), strict=True)]
    for _ in range(count):
        logits, state = step([text.last for text in texts], state)  # [texts, vocabulary]
        for text, row in zip(texts, logits, strict=True):
            settings = text.settings
            probs = logits_to_probs(text.restrict(row), settings.temperature, settings.top_k, settings.top_p)
            text.append(sample(probs, text.random))
        if any(text.done for text in texts):
            break
    for i, text in enumerate(texts):
        text.state = [part[i : i + 1] for part in state]
