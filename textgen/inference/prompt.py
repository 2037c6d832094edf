"""Read a prompt into a model, once."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from textgen.data.files import read_text
from textgen.data.subwords import BYTES
from textgen.data.tokenizer import END
from textgen.data.vocabulary import BOS, EOS, UNK, Vocabulary
from textgen.fast.network import fast_network
from textgen.inference.scoring import ends_at_line_breaks
from textgen.inference.step import Array, Steps
from textgen.models.checkpoint import Model
from textgen.models.state import parts_of

LONG_PROMPT = 64  # tokens, above which whole windows are faster than single steps
LONGEST_WORD = 4  # subword tokens


@dataclass
class Prompt:
    tokens: list[str]  # that the model reads
    unknown: list[str]
    last: int  # the last of them, or <bos>
    state: list[Array]  # before it has read `last`
    begun: str = ""  # the start of the next token, if the prompt ends inside one
    allowed: NDArray[np.intp] | None = None  # the tokens that start that way

    def restrict(self, logits: Array) -> Array:
        """Apply `allowed` to the logits of the first token."""
        return logits if self.allowed is None else only(logits, self.allowed)


def only(logits: Array, allowed: NDArray[np.intp]) -> Array:
    kept = np.full_like(logits, -np.inf)
    kept[..., allowed] = logits[..., allowed]
    return kept


_in_order: WeakKeyDictionary[Vocabulary, list[str]] = WeakKeyDictionary()


def starting_with(model: Model, start: str) -> NDArray[np.intp]:
    """The ids of the tokens that begin with `start`. In alphabetical order they stand together."""
    vocabulary = model.vocabulary
    if vocabulary not in _in_order:
        _in_order[vocabulary] = sorted(set(vocabulary.tokens[EOS + 1 :]) - BYTES.keys())
    tokens = _in_order[vocabulary]
    last = bisect_right(tokens, start, key=lambda token: token[: len(start)])
    return vocabulary.encode(tokens[bisect_left(tokens, start) : last]).astype(np.intp)


def tokens_of(model: Model, typed: str) -> list[str]:
    text = read_text(typed, lines=False).text
    if ends_at_line_breaks(model):
        text = text.replace("\n", END)
    prepared = model.tokenizer.prepare(text)
    space = " " if text.endswith(" ") and not prepared.endswith(" ") else ""  # cleaning may take it
    return model.tokenizer.split(prepared + space)


def feed(model: Model, steps: Steps, typed: str) -> Prompt:
    tokens = tokens_of(model, typed)
    ids = model.vocabulary.encode(tokens)
    unknown = list(dict.fromkeys(tokens[i] for i in np.flatnonzero(ids == UNK)))
    inputs = [BOS, *ids.tolist()]
    state, read = [part.detach().numpy() for part in parts_of(model.network.zero_state(1))], 0
    if len(tokens) > LONG_PROMPT and (fast := fast_network(model.network, steps.plain)):
        read = len(tokens) - LONGEST_WORD
        for _, after in fast.read(torch.tensor(inputs[:read])[:, None]):
            state = [part.numpy() for part in parts_of(after)]

    cut, allowed = _last_token(model, tokens)
    for place in range(read, len(tokens)):
        logits, next_state = steps.exact([inputs[place]], state)
        if place == cut:
            begun = "".join(tokens[cut:])
            # If the model would rather see a longer token here, the word has not been typed to its end.
            if begun.isspace() or model.vocabulary.tokens[only(logits[0], allowed).argmax()] != begun:
                return Prompt(tokens[:cut], unknown, inputs[cut], state, begun, allowed)
        state = next_state
    return Prompt(tokens, unknown, inputs[-1], state)


def _last_token(model: Model, tokens: list[str]) -> tuple[int | None, NDArray[np.intp]]:
    """Where a prompt's end could be the start of one subword token, and the tokens that it could be.

    "Micros" splits as Micro + s, and a model that has only ever seen Microsoft whole cannot go on
    from there. So the end is taken back, and the next token must begin with it.
    """
    if model.tokenizer.kind == "subword" and tokens and tokens[-1] not in BYTES:
        for cut in range(max(0, len(tokens) - LONGEST_WORD), len(tokens)):
            begun = "".join(tokens[cut:])
            if " " not in begun.lstrip(" ") and len(allowed := starting_with(model, begun)):
                return cut, allowed
    return None, np.array([], np.intp)
