"""Draw text from a model: logits to probabilities, one draw, and the loop.

It is in NumPy, because for a single row of numbers a call into torch costs more than its arithmetic.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from textgen.data.vocabulary import BOS, PAD, UNK
from textgen.fast.search import place_in_running_sum
from textgen.inference.step import Array, Step, overflowed

if TYPE_CHECKING:
    from textgen.inference.generation import Generation

GREEDY = 1e-6  # a temperature below this always takes the likeliest token


def logits_to_probs(logits: Array, temperature: float, top_k: int = 0, top_p: float = 1.0) -> Array:
    """softmax(logits / temperature), cut to the top k and then to the top p. logits: [vocabulary]."""
    scaled = logits * (1 / max(temperature, GREEDY))
    scaled[UNK] = scaled[PAD] = scaled[BOS] = -np.inf  # these markers are never drawn
    best = scaled.argmax()
    if not math.isfinite(scaled[best]):
        raise overflowed()
    if temperature < GREEDY:
        return (np.arange(len(scaled)) == best).astype(np.float32)

    scaled -= scaled[best]  # so that exp cannot overflow
    probs = np.exp(scaled)
    if 0 < top_k < len(probs):
        kth_largest = np.partition(scaled, -top_k)[-top_k]
        probs *= scaled >= kth_largest
    if top_p < 1:  # keep the fewest tokens that together hold top_p
        total = probs.sum()
        too_small = (1 - top_p) * total / len(probs)  # all those below this hold under 1 - top_p together
        ranked = np.sort(probs.compress(probs > too_small))[::-1]
        smallest_kept = ranked[ranked[:-1].cumsum().searchsorted(top_p * total)]
        probs *= probs >= smallest_kept
    probs *= 1 / probs.sum()
    return probs


def sample(probs: Array, random: np.random.Generator) -> int:
    """Lay the probabilities end to end from 0 to 1, and see which token a random point falls in."""
    return place_in_running_sum(probs, random.random())


def generate(step: Step, texts: Sequence["Generation"], count: int) -> None:
    """Add `count` tokens to each text, or fewer if one of them ends. The texts are one batch.

    `step(ids, state)` is the network's forward pass for one token of each text.
    """
    state = [np.concatenate(parts) for parts in zip(*(text.state for text in texts), strict=True)]
    for _ in range(count):
        logits, state = step([text.last for text in texts], state)  # [texts, vocabulary]
        for text, row in zip(texts, logits, strict=True):
            row, settings = text.restrict(row), text.settings  # an acrostic rules some tokens out
            probs = logits_to_probs(row, settings.temperature, settings.top_k, settings.top_p)
            text.append(sample(probs, text.random))
        if any(text.done for text in texts):
            break
    for i, text in enumerate(texts):  # each takes its own row of the state, to go on from later
        text.state = [part[i : i + 1] for part in state]
