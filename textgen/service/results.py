"""What a browser tab has worked out, kept for a while under a random id."""

import contextlib
import math
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from textgen.data.vocabulary import UNK
from textgen.inference.scoring import Score, spelling
from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model
from textgen.service import limits
from textgen.service.records import Download
from textgen.service.sheets import as_csv
from textgen.training.records import view_of

STRETCH, MARGIN = 20_000, 4  # tokens
SMALLEST = 50_000  # bytes that any result counts for, so that the bound limits their number too


def new_id() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """The id is a secret: whoever has it may download the table."""

    models: list[Model]
    source: str  # the file's name, or "" for typed text
    notes: list[Message]
    id: str = field(default_factory=new_id)

    @property
    def csv(self) -> Download:
        return Download("scores.csv", f"download/{self.id}/scores.csv")

    def table(self) -> Iterator[bytes]:
        raise NotImplementedError

    def labels(self) -> list[str]:
        """Each model's cell, or its whole name if two have the same cell."""
        cells = [model.cell for model in self.models]
        return cells if len(set(cells)) == len(cells) else [model.name for model in self.models]


@dataclass(frozen=True, kw_only=True)
class Scored(Scoring):
    text: str
    scores: list[Score]

    @property
    def pairs(self) -> list[tuple[Model, Score]]:
        return list(zip(self.models, self.scores, strict=True))

    def table(self) -> Iterator[bytes]:
        rows = (
            (label, place, token, int(token_id == UNK), math.exp(-loss), float(loss))
            for label, (model, score) in zip(self.labels(), self.pairs, strict=True)
            for place, (token, token_id, loss) in enumerate(
                zip(_spelt(model, score), score.ids, score.losses, strict=True), 1
            )
        )
        return as_csv(["model", "position", "token", "unknown", "probability", "loss"], rows)


@dataclass(frozen=True, kw_only=True)
class ScoredLines(Scoring):
    lines: list[str]
    scores: list[list[Score]]  # [model][line]

    def table(self) -> Iterator[bytes]:
        rows = (
            (label, place, line, each.tokens, each.unknown, each.loss, each.perplexity, each.bits_per_char)
            for label, scores in zip(self.labels(), self.scores, strict=True)
            for place, (line, each) in enumerate(zip(self.lines, scores, strict=True), 1)
        )
        header = ["model", "line", "text", "tokens", "unknown", "loss", "perplexity", "bits_per_char"]
        return as_csv(header, rows)


def _spelt(model: Model, score: Score) -> Iterator[str]:
    """`spelling`, a stretch at a time. Each is read with a margin, since a character may span four tokens."""
    for start in range(0, score.tokens, STRETCH):
        first = max(0, start - MARGIN)
        ids = score.ids[first : start + STRETCH + MARGIN]
        before, here = (int((part == UNK).sum()) for part in (score.ids[:first], ids))
        part = replace(score, ids=ids, unknown_tokens=score.unknown_tokens[before : before + here])
        yield from spelling(model, part)[start - first :][:STRETCH]


@dataclass(frozen=True)
class _Kept:
    owner: str
    value: object
    size: int
    models: list[tuple[str, int]]  # the `_stamps` of a scoring's


class Results:
    """When there are too many, whoever holds the most loses their oldest.

    A scoring is kept without its models, which a class could not all hold. `load` finds them again.
    """

    def __init__(self, load: Callable[[str, str], list[Model]]) -> None:
        self._load = load
        self._kept: dict[str, _Kept] = {}  # the one used longest ago first
        self._lock = threading.Lock()

    def put(self, owner: str, value: object, size: int = 0) -> str:
        """`size` is the bytes that it holds."""
        key, models = new_id(), []
        if isinstance(value, Scoring):
            key, models = value.id, _stamps(value.models)
            value = replace(value, models=[])
        with self._lock:
            for old in [k for k, each in self._kept.items() if each.owner == owner][
                : 1 - limits.RESULTS_EACH
            ]:
                del self._kept[old]
            used = Counter[str]()
            for each in self._kept.values():
                used[each.owner] += each.size
            while self._kept and used.total() + size > limits.RESULTS_MB * 10**6:
                heaviest = used.most_common(1)[0][0]
                oldest = next(k for k, each in self._kept.items() if each.owner == heaviest)
                used[heaviest] -= self._kept.pop(oldest).size
            self._kept[key] = _Kept(owner, value, max(size, SMALLEST), models)
        return key

    def get[T](self, owner: str, key: object, kind: type[T]) -> T:
        with self._lock:
            if kept := self._kept.pop(str(key), None):
                self._kept[str(key)] = kept
        if kept and kept.owner == owner and isinstance(value := self._whole(kept), kind):
            return value
        raise TextgenError("The server no longer holds that result. Run it again.")

    def table(self, key: str) -> Iterator[bytes] | None:
        value = self._whole(kept) if (kept := self._kept.get(key)) else None
        return value.table() if isinstance(value, Scoring) else None

    def _whole(self, kept: _Kept) -> object:
        """None if its models have since been deleted or trained on."""
        if not isinstance(kept.value, Scoring):
            return kept.value
        with contextlib.suppress(TextgenError):
            models = [self._load(kept.owner, name)[0] for name, _ in kept.models]
            if _stamps(models) == kept.models:
                return replace(kept.value, models=models)
        return None


def _stamps(models: list[Model]) -> list[tuple[str, int]]:
    """Each model's name, and how far it had been trained."""
    return [(model.name, view_of(model).result["steps"]) for model in models]
