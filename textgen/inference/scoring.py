"""Perplexity: every token, from the start of the text, with the state carried to the end."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from textgen.data.files import MOST_BYTES, Source, read_files, read_text
from textgen.data.tokenizer import END, pieces
from textgen.data.vocabulary import BOS, EOS, PAD, UNK, Ids
from textgen.fast.network import FastNetwork, fast_network
from textgen.inference.step import Array, overflowed
from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.settings import Reading

Tick = Callable[[float], None]  # is told the share done, and may raise to stop
PLAIN_ROWS = 256  # tokens whose logits the plain network makes at once
BATCH_TOKENS = 8192  # when short texts are scored side by side
SPELLING = 8 * math.log(2)  # nats for each byte of an unknown token


def logits_at(network: Network, inputs: Tensor, wanted: Tensor, fast: FastNetwork | None) -> Iterator[Tensor]:
    """Read inputs, [time, batch], from a zero state. Yields the `wanted` places' logits, some at a time."""
    if fast:
        yield from fast.logits_at(inputs, wanted)
        return
    state, steps = None, max(1, PLAIN_ROWS // inputs.shape[1])
    for ids, mask in zip(inputs.split(steps), wanted.split(steps), strict=True):
        with torch.no_grad():
            logits, state = network(ids, state)
        yield logits[mask]


def losses_at(network: Network, inputs: Tensor, targets: Tensor, fast: FastNetwork | None) -> Iterator[Array]:
    """The loss in nats of each target that is not PAD, under the full softmax. Yields all of those so far.

    They fill one array. A list of small pieces would stop the memory between them, which held the logits,
    from being used again: gigabytes, over a long text.
    """
    wanted, done = targets != PAD, 0
    targets = targets[wanted]
    losses = np.empty(len(targets), np.float32)
    for logits in logits_at(network, inputs, wanted, fast):
        part = slice(done, done := done + len(logits))
        losses[part] = -logits.log_softmax(-1).gather(1, targets[part, None])[:, 0].float().cpu().numpy()
        yield losses[:done]


def text_losses(network: Network, ids: Ids, plain: bool = False) -> Iterator[Array]:
    """`losses_at` for the tokens of one text."""
    text = torch.from_numpy(np.append(np.int64(BOS), ids))[:, None].to(network.device)
    return losses_at(network, text[:-1], text[1:], fast_network(network, plain))


def token_losses(network: Network, ids: Ids, tick: Tick | None = None, plain: bool = False) -> Array:
    losses = np.empty(0, np.float32)
    for losses in text_losses(network, ids, plain):
        if tick:
            tick(len(losses) / len(ids))
    return losses


def perplexity_of(loss: float) -> float:
    return math.exp(min(loss, 700))


class Figures(TypedDict):
    model: str
    tokens: int
    unknown: int
    loss: float
    perplexity: float
    bits_per_char: float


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
    losses: Array = field(repr=False)  # per token, in nats
    unknown_tokens: list[str] = field(repr=False)  # as spelt, in order of occurrence

    @property
    def spelling_losses(self) -> NDArray[np.float64]:
        """What bits per character adds to each token's loss: nothing, unless the token is unknown."""
        charges = np.zeros(self.tokens)
        charges[self.ids == UNK] = [SPELLING * len(token.encode()) for token in self.unknown_tokens]
        return charges

    def figures(self) -> Figures:
        return Figures(
            model=self.model, tokens=self.tokens, unknown=self.unknown, loss=self.loss,
            perplexity=self.perplexity, bits_per_char=self.bits_per_char,
        )  # fmt: skip


@dataclass
class _Encoded:
    ids: Ids
    unknown: list[str]
    characters: int

    def scored(self, model: Model, losses: Array) -> Score:
        nats = float(losses.sum(dtype=float))
        if not math.isfinite(nats):
            raise overflowed()
        bits = (nats + SPELLING * len("".join(self.unknown).encode())) / math.log(2)
        loss = nats / len(self.ids)
        return Score(
            model.name, len(self.ids), len(self.unknown), loss, perplexity_of(loss), bits / self.characters,
            self.characters, self.ids, losses, self.unknown,
        )  # fmt: skip


def _encode(model: Model, text: str) -> _Encoded:
    tokenizer = model.tokenizer
    if not (prepared := tokenizer.prepare(text)).replace(END, "").strip():
        raise TextgenError(
            "There is nothing to score in {text!r:.40}. Give a text with some words in it.", text=text
        )
    parts, unknown = [], []
    for piece in pieces(prepared):
        tokens = tokenizer.split(piece)
        parts.append(model.vocabulary.encode(tokens))
        unknown += [tokens[i] for i in np.flatnonzero(parts[-1] == UNK)]
    return _Encoded(np.concatenate(parts), unknown, tokenizer.characters(prepared))


def score(model: Model, text: str, tick: Tick | None = None, plain: bool = False) -> Score:
    """Score one of the texts that `texts_for` returns."""
    encoded = _encode(model, text)
    return encoded.scored(model, token_losses(model.network, encoded.ids, tick, plain))


def score_each(
    model: Model, texts: Sequence[str], tick: Tick | None = None, plain: bool = False
) -> list[Score]:
    """Score each text as if it were typed alone. Texts of about one length go as one batch."""
    encoded = [_encode(model, as_scored(model, text)) for text in texts]
    waiting = sorted(range(len(texts)), key=lambda i: len(encoded[i].ids))
    fast = fast_network(model.network, plain)
    scores: dict[int, Score] = {}
    while waiting:
        longest = len(encoded[waiting[-1]].ids)
        batch = [waiting.pop() for _ in range(min(len(waiting), max(1, BATCH_TOKENS // longest)))]
        ids = np.full((longest + 1, len(batch)), PAD)  # [time, texts]
        for column, i in enumerate(batch):
            ids[: len(encoded[i].ids) + 1, column] = BOS, *encoded[i].ids
        text, losses = torch.from_numpy(ids), np.zeros(ids[1:].shape, np.float32)
        for found in losses_at(model.network, text[:-1], text[1:], fast):  # noqa: B007
            if tick:
                tick(len(scores) / len(texts))
        losses[ids[1:] != PAD] = found
        for column, i in enumerate(batch):
            scores[i] = encoded[i].scored(model, losses[: len(encoded[i].ids), column].copy())
    return [scores[i] for i in range(len(texts))]


def ends_at_line_breaks(model: Model) -> bool:
    """To a model of documents a typed line break is the end marker, unless it knows line breaks."""
    return model.tokenizer.documents and bool(model.vocabulary.encode(["\n"])[0] == UNK)


def as_scored(model: Model, text: str) -> str:
    """Typed text or a file's, with end markers between its documents, but none after the last."""
    if not model.tokenizer.documents:
        return text.removesuffix(END).replace(END, "\n")
    if END not in text and ends_at_line_breaks(model):
        text = read_text(text, lines=True).text
    return text.removesuffix(END).strip()


def _source(
    typed: str, file: str | Path | None, column: str, encoding: str, most: int, txt_as_table: bool
) -> Source:
    if file is None:
        return read_text(typed, lines=False)
    return read_files(
        [Path(file)], Reading(lines=False, column=column, encoding=encoding), most, txt_as_table
    )


def texts_for(
    models: Sequence[Model], typed: str, file: str | Path | None = None, column: str = "", encoding: str = "",
    most: int = MOST_BYTES, txt_as_table: bool = True,
) -> tuple[list[str], list[Message]]:  # fmt: skip
    """The text for each model to score, and notes on how a file was read."""
    source = _source(typed, file, column, encoding, most, txt_as_table)
    return [as_scored(model, source.text) for model in models], source.notes


def rows_for(
    typed: str, file: str | Path | None = None, column: str = "", encoding: str = "",
    most: int = MOST_BYTES, txt_as_table: bool = True,
) -> tuple[list[str], list[Message]]:  # fmt: skip
    """A text's lines or a table's rows, and notes on how a file was read."""
    source = _source(typed, file, column, encoding, most, txt_as_table)
    if not (rows := source.rows()):
        raise TextgenError(
            "There is nothing to score in {text!r:.40}. Give a text with some words in it.", text=""
        )
    return rows, source.notes


def spelling(model: Model, result: Score, first: int | None = None) -> list[str]:
    """The scored tokens as they show, with unknown ones as they were typed."""
    unknown = iter(result.unknown_tokens)
    tokens = [next(unknown) if i == UNK else model.vocabulary.spell(i) for i in result.ids[:first].tolist()]
    return model.tokenizer.shown(tokens)


def guesses(model: Model, ids: Ids, count: int = 3) -> list[list[tuple[str, float]]]:
    """What the model expected in place of each token: its likeliest tokens and their probabilities."""
    inputs, found = torch.from_numpy(np.append(np.int64(BOS), ids[:-1]))[:, None], []
    for logits in logits_at(model.network, inputs, inputs >= 0, fast_network(model.network)):
        best = logits.softmax(-1)[:, EOS:].topk(min(count, logits.shape[1] - EOS))
        for row, chances in zip((best.indices + EOS).tolist(), best.values.tolist(), strict=True):
            found.append([(model.vocabulary.tokens[i], p) for i, p in zip(row, chances, strict=True)])
    return found


def comparable(models: Sequence[Model]) -> bool:
    """Perplexities can be compared only over the same tokens and the same vocabulary."""
    return all(
        (model.tokenizer, model.vocabulary.tokens) == (models[0].tokenizer, models[0].vocabulary.tokens)
        for model in models[1:]
    )
