"""Perplexity: every token, from the start of the text, with the state carried to the end."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from textgen.data.files import read_files, read_text
from textgen.data.tokenizer import END, pieces
from textgen.data.vocabulary import BOS, EOS, UNK, Ids
from textgen.messages import TextgenError
from textgen.models.checkpoint import Model
from textgen.models.hardware import linear
from textgen.models.network import Network
from textgen.settings import Reading

_STRETCH, _ROWS, _BLOCK = 1024, 32, 64  # see `_side_by_side`
_LOGITS = 1 << 21  # held at once


def read_through(network: Network, ids: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Read one long text. Yields the features of each part, and the state after it."""
    state, start, parallel = network.zero_state(1), 0, ids.is_cpu
    while start < len(ids):
        rows = min(_ROWS, (len(ids) - start) // _STRETCH) if parallel else 0
        with torch.no_grad():
            if rows >= 8:
                stretches = ids[start : start + rows * _STRETCH].view(rows, -1).T
                features, state = _side_by_side(network, stretches, state)
                parallel = len(features) == stretches.numel()
            else:
                features, state = network(ids[start : start + _STRETCH, None], state)
                features = features[:, 0]
        yield features, state
        start += len(features)


def _side_by_side(network: Network, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Read consecutive stretches, ids[:, 0], ids[:, 1] and so on, as one batch.

    All but the first start from a guess. They are then read again, each from the state in which
    the one before it ended, until they rejoin their earlier path: a network forgets. If it does
    not, only the stretches known to be right are returned.
    """
    blocks, rows = ids.split(_BLOCK), ids.shape[1]
    features: dict[int, Tensor] = {}
    after: dict[int, Tensor] = {}
    ends = network.zero_state(rows)
    for _ in range(4):
        current = torch.cat([state, ends[:, :, :-1]], 2)
        for i, block in enumerate(blocks):
            features[i], current = network(block, current)
            if i in after and torch.allclose(current, after[i], rtol=1e-5, atol=1e-5):
                return torch.cat(list(features.values())).transpose(0, 1).flatten(0, 1), ends[:, :, -1:]
            after[i] = current
        ends = current
    return torch.cat(list(features.values()))[:, :4].transpose(0, 1).flatten(0, 1), ends[:, :, 3:4]


def log_probabilities(network: Network, features: Tensor) -> Iterator[Tensor]:
    """The full softmax, a few rows at a time."""
    weight, bias = (w.detach().to(features.dtype) for w in network.output_layer())
    for rows in features.split(max(64, (_LOGITS << 5 * features.is_cuda) // len(weight))):
        yield linear(rows, weight, bias).log_softmax(-1)


def losses_of(network: Network, features: Tensor, targets: Tensor) -> Tensor:
    """Each target's loss in nats. features: [tokens, width]."""
    losses, done = torch.empty(len(targets), device=targets.device), 0
    for chunk in log_probabilities(network, features):
        rows = slice(done, done := done + len(chunk))
        losses[rows] = -chunk.gather(1, targets[rows, None])[:, 0]
    return losses


def token_losses(
    network: Network, ids: Ids, tick: Callable[[float], None] | None = None
) -> NDArray[np.float32]:
    """The loss of each token of a text. `tick` is told the share done, and may raise to stop."""
    text = torch.from_numpy(np.append(BOS, ids)).to(network.embedding.weight.device)
    losses, done = np.empty(len(ids), np.float32), 0
    for features, _ in read_through(network, text[:-1]):
        for part in features.split(2048):
            rows = slice(done, done := done + len(part))
            losses[rows] = losses_of(network, part, text[1:][rows]).cpu().numpy()
            if tick:
                tick(done / len(ids))
    return losses


def overflowed() -> TextgenError:
    return TextgenError("This model's numbers overflow. Train it again with a lower rate.")


def perplexity_of(loss: float) -> float:
    return math.exp(min(loss, 700))


@dataclass
class Score:
    model: str
    tokens: int
    unknown: int
    loss: float
    perplexity: float
    bits_per_char: float  # charges for spelling out unknown tokens, so it ranks any two texts
    characters: int
    ids: Ids = field(repr=False)
    losses: NDArray[np.float32] = field(repr=False)  # per token, in nats
    unknown_tokens: list[str] = field(repr=False)  # as spelt, in order of occurrence

    def figures(self) -> dict[str, Any]:
        names = ("model", "tokens", "unknown", "loss", "perplexity", "bits_per_char")
        return {name: getattr(self, name) for name in names}


def texts_for(
    models: Sequence[Model], typed: str, file: str | Path | None = None, column: str = "", encoding: str = ""
) -> list[str]:
    """Typed text, or a file, split into documents as each model's training text was."""
    if file is None:  # no end marker follows typed text
        return [read_text(typed, ends_at_line_breaks(model)).text.removesuffix(END) for model in models]
    texts = {}
    for documents in {model.tokenizer.documents for model in models}:
        text = read_files([Path(file)], Reading(lines=documents, column=column, encoding=encoding)).text
        texts[documents] = text if documents else text.replace(END, "\n")
    return [texts[model.tokenizer.documents] for model in models]


def ends_at_line_breaks(model: Model) -> bool:
    """To a model of documents a typed line break is the end marker, unless it knows line breaks."""
    return model.tokenizer.documents and bool(model.vocabulary.encode(["\n"])[0] == UNK)


def score(model: Model, text: str, tick: Callable[[float], None] | None = None) -> Score:
    """Score one of the texts that `texts_for` returns."""
    text = model.tokenizer.prepare(text)
    if not text.replace(END, "").strip():
        raise TextgenError("There is nothing to score. Give a text with some words in it.")
    parts, unknown, characters = [], [], 0
    for piece in pieces(text):
        tokens = model.tokenizer.split(piece)
        parts.append(model.vocabulary.encode(tokens))
        unknown += [tokens[i] for i in np.flatnonzero(parts[-1] == UNK)]
        # Words do not predict the spaces between them, so extra spaces must not dilute the bits.
        characters += len(piece) if model.tokenizer.kind == "char" else len(" ".join(piece.split())) + 1
    characters -= model.tokenizer.kind != "char"
    ids = np.concatenate(parts)
    losses = token_losses(model.network, ids, tick)
    nats = float(losses.sum(dtype=float))
    if not math.isfinite(nats):
        raise overflowed()
    bits = nats / math.log(2) + 8 * len("".join(unknown).encode())
    loss = nats / len(ids)
    return Score(
        model.name, len(ids), len(unknown), loss, perplexity_of(loss), bits / characters, characters,
        ids, losses, unknown,
    )  # fmt: skip


def spelling(model: Model, result: Score, first: int | None = None) -> list[str]:
    """The scored tokens, with unknown ones as they were typed."""
    unknown = iter(result.unknown_tokens)
    return [next(unknown) if i == UNK else model.vocabulary.spell(i) for i in result.ids[:first].tolist()]


def guesses(model: Model, ids: Ids, count: int = 3) -> list[list[tuple[str, float]]]:
    """What the model expected in place of each token: its likeliest tokens and their probabilities."""
    found = []
    for features, _ in read_through(model.network, torch.from_numpy(np.append(BOS, ids[:-1]))):
        for chunk in log_probabilities(model.network, features):
            best = chunk[:, EOS:].topk(min(count, chunk.shape[1] - EOS))
            for row, chances in zip((best.indices + EOS).tolist(), best.values.exp().tolist(), strict=True):
                found.append([(model.vocabulary.tokens[i], p) for i, p in zip(row, chances, strict=True)])
    return found


def comparable(models: Sequence[Model]) -> bool:
    """Perplexities can be compared only over the same tokens and the same vocabulary."""
    return all(
        (model.tokenizer, model.vocabulary.tokens) == (models[0].tokenizer, models[0].vocabulary.tokens)
        for model in models[1:]
    )
