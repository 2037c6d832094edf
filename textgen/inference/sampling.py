"""Draw text from a model, one token at a time."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from textgen.data.vocabulary import EOS
from textgen.inference.decoder import Decoder, decoder_for
from textgen.inference.products import Array
from textgen.inference.prompt import feed
from textgen.inference.scoring import overflowed
from textgen.inference.step import Stepper
from textgen.models.checkpoint import Model
from textgen.settings import Sampling

_BLOCK = 128


def weigh(logits: Array, temperature: float, top_k: int) -> Array:
    """Each token's weight in the draw. The markers before <eos> get none."""
    logits[:EOS] = -np.inf
    if not math.isfinite(highest := logits.item(best := logits.argmax())):
        raise overflowed()
    if temperature < 1e-6:
        return (np.arange(len(logits)) == best).astype(np.float32)
    logits -= highest  # so that exp cannot overflow
    if 0 < top_k < len(logits):
        logits[logits < np.partition(logits, -top_k)[-top_k]] = -np.inf
    logits *= 1 / temperature
    return np.exp(logits, out=logits)


def _running_sum(weights: Array) -> NDArray[np.float64]:
    return np.add.accumulate(weights.astype(float))  # twice as quick to call as cumsum


def keep_top_p(weights: Array, top_p: float) -> Array:
    """Keep the fewest likeliest tokens that hold `top_p` of the weight, and any that tie with them."""
    ranked = np.sort(weights)[::-1]
    held = _running_sum(ranked)
    return weights * (weights >= ranked[held.searchsorted(top_p * held[-1])])


def draw(weights: Array, top_p: float, random: np.random.Generator) -> int:
    """Draw in proportion to `weights`, among the tokens that `keep_top_p` would keep."""
    # A running sum is slow, so take one over blocks and another inside the chosen block.
    blocks = _running_sum(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
    for attempt in itertools.count():
        start = _BLOCK * int(blocks.searchsorted(random.random() * blocks[-1], "right"))
        inside = _running_sum(weights[start : start + _BLOCK])
        token = start + int(inside.searchsorted(random.random() * inside[-1], "right"))
        # Drawing again when a token falls outside the top p is exact, and saves a sort.
        if top_p == 1 or weights[weights > weights[token]].sum() < top_p * blocks[-1]:
            break
        if attempt == 8:  # a narrow top p: sort after all
            return draw(keep_top_p(weights, top_p), 1, random)
    return token


def draws(stepper: Stepper, features: Array, state: Array, sampling: Sampling) -> Iterator[int]:
    random = np.random.default_rng(None if sampling.seed < 0 else sampling.seed)
    for _ in range(sampling.length):
        weights = weigh(stepper.logits(features)[0], sampling.temperature, sampling.top_k)
        token = draw(weights, sampling.top_p, random)
        yield token
        features = stepper.step([token], state)


@dataclass
class Generation:
    """A continuation. Iterating yields it a token at a time, and fills in the fields."""

    model: str
    unknown: list[str]  # the prompt's tokens that the model has never seen
    source: Iterator[tuple[int, str]] = field(repr=False)
    ids: list[int] = field(default_factory=list, repr=False)
    pieces: list[str] = field(default_factory=list, repr=False)  # each token as it prints
    seconds: float = 0.0

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def tokens(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        while piece := self.advance(1):
            yield piece

    def advance(self, tokens: int | None = None) -> str:
        """Draw up to so many more tokens (all, by default), and return their text."""
        started, before = time.perf_counter(), self.tokens
        for token, piece in itertools.islice(self.source, tokens):
            self.ids.append(token)
            self.pieces.append(piece)
        self.seconds += time.perf_counter() - started
        return "".join(self.pieces[before:])


def start(model: Model, typed: str, sampling: Sampling, decoder: Decoder | None = None) -> Generation:
    """Read the prompt. Tokens are drawn as the result is advanced or iterated."""
    decoder = decoder or decoder_for(model)
    started = time.perf_counter()
    prompt = feed(model, decoder.exact, typed)
    ids, spelt = itertools.tee(draws(decoder.stepper_for(sampling), prompt.features, prompt.state, sampling))
    pieces = model.tokenizer.spaced(map(model.vocabulary.spell, spelt), after=prompt.tokens)
    if model.tokenizer.kind != "char" and typed[-1:].isspace():  # the space has been typed already
        pieces = itertools.chain((piece.lstrip(" ") for piece in itertools.islice(pieces, 1)), pieces)
    return Generation(
        model.name, prompt.unknown, zip(ids, pieces, strict=True), seconds=time.perf_counter() - started
    )
