"""What a race tells the layers above it: events, results and snapshots, all plain data."""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, cast

from textgen.models.checkpoint import Model
from textgen.models.sizes import Sizes
from textgen.settings import TRAINING_FIELDS, Shape

Curve = dict[str, list[Any]]  # by column: step, tokens, seconds, and the curve's own
History = dict[str, Curve]
Divergence = Literal["not finite", "too high"]
Kind = Literal["progress", "train", "check", "sample", "epoch", "diverged", "unsaved", "trained", "result"]
Due = Literal["plot", "check", "sample", "epoch"]


class Result(TypedDict):
    """One cell's figures. The exact ones are None until the run has finished and been scored."""

    cell: str
    steps: int
    tokens_seen: int
    seconds: float
    compute_seconds: float
    kept_step: int  # the figures are those of the weights after this step; 0 is untrained
    diverged: Divergence | None
    valid_estimate: float | None
    valid_loss: float | None
    valid_perplexity: float | None
    valid_tokens: int | None  # how many were scored, of the `valid_size` that there are
    valid_size: int | None
    test_loss: float | None
    test_perplexity: float | None


class Point(TypedDict, total=False):
    """The data of every event but a result. A cell's events all have step, tokens and seconds."""

    step: int
    tokens: int
    seconds: float
    share: float  # progress
    due: list[Due]
    loss: float  # train, check
    norm: float
    rate: float
    set: str
    text: str  # sample
    epoch: int  # epoch
    train: float
    valid: float
    test: float
    why: Divergence  # diverged
    message: str  # unsaved


@dataclass(frozen=True)
class Event:
    """`progress` comes after each round. `trained` says that the models are ready, and the results follow."""

    kind: Kind
    cell: str
    data: Point


@dataclass(frozen=True)
class CellView:
    cell: str
    history: History
    result: Result
    sizes: Sizes
    shape: Shape
    settings: dict[str, Any]  # by name, as used
    sampled: bool  # its training loss is an estimate from part of the softmax


@dataclass(frozen=True)
class Snapshot:
    cells: dict[str, CellView]
    step: int
    epoch: float
    share: float
    seconds: float


_COLUMNS = {
    "train": ("loss", "norm", "rate"),
    "samples": ("text",),
    "epochs": ("epoch", "train"),
    "diverged": ("why",),
}


def extended(curve: Curve, point: Point) -> Curve:
    return {
        column: [*curve.get(column, ()), float(f"{value:.5g}") if isinstance(value, float) else value]
        for column, value in point.items()
    }


def view_of(model: Model) -> CellView:
    """What a model's record says. It may be a stranger's, so whatever is not well formed is left out."""
    history, results, settings = (_table(model.record.get(key)) for key in ("history", "results", "settings"))
    numbers = {
        name: results[name] if _is_number(results.get(name)) else None for name in Result.__annotations__
    }
    for name in ("steps", "tokens_seen", "seconds", "compute_seconds", "kept_step"):
        numbers[name] = numbers[name] or 0
    diverged = results.get("diverged") if results.get("diverged") in ("not finite", "too high") else None
    known = (*TRAINING_FIELDS, "recipe")
    settings = {k: v for k, v in settings.items() if k in known and (isinstance(v, str) or _is_number(v))}
    network = model.network
    return CellView(
        model.cell, {name: curve for name, curve in history.items() if _is_curve(name, _table(curve))},
        cast(Result, numbers | {"cell": model.cell, "diverged": diverged}), network.sizes, network.shape,
        settings | vars(network.shape), bool(settings.get("negatives")),
    )  # fmt: skip


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e308 and math.isfinite(value)


def _is_curve(name: str, curve: dict[str, Any]) -> bool:
    return (
        {"step", "tokens", "seconds", *_COLUMNS.get(name, ("loss",))} <= curve.keys()
        and all(isinstance(values, list) for values in curve.values())
        and all(0 < len(values) == len(curve["step"]) for values in curve.values())
        and all(
            isinstance(value, str) if column in ("text", "why") else _is_number(value)
            for column, values in curve.items()
            for value in values
        )
    )
