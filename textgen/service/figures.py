"""A run's settings and figures: what its line in the table says, and the command that repeats it."""

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from textgen.data.tokenizer import END, Tokenizer
from textgen.data.vocabulary import Vocabulary
from textgen.models.checkpoint import Model
from textgen.models.sizes import Sizes
from textgen.plots import BitsPerChar
from textgen.service.records import CellFigures
from textgen.service.shelf import Item
from textgen.settings import TRAINING_FIELDS, Choices, as_flags
from textgen.training.records import CellView, view_of


@dataclass(frozen=True)
class Figures:
    cells: dict[str, CellFigures] = field(default_factory=dict)
    tokens_key: str = ""
    bits: BitsPerChar | None = None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Figures":
        cells = {
            cell: CellFigures(each["settings"], Sizes(**each["sizes"]), each["result"])
            for cell, each in stored["cells"].items()
        }
        return cls(cells, stored["tokens_key"], stored["bits"] and BitsPerChar(**stored["bits"]))

    def with_views(self, views: Mapping[str, CellView], reading: Choices | None = None) -> "Figures":
        cells = {
            cell: CellFigures({**(reading or {}), **view.settings}, view.sizes, view.result)
            for cell, view in views.items()
        }
        return replace(self, cells=cells)


def about_text(tokenizer: Tokenizer, vocabulary: Vocabulary, provenance: Mapping[str, Any]) -> Figures:
    """Perplexities compare over one held-out text, cut into the same tokens. The record is not trusted."""
    counted = BitsPerChar.recorded_in(provenance)
    text = repr((tokenizer, counted or provenance.get("fingerprint"))) + END.join(vocabulary.tokens)
    bits = BitsPerChar.recorded_in(provenance, tokenizer.kind)
    return Figures({}, hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16], bits)


def figures_of(models: Sequence[Model]) -> Figures:
    if not models:
        return Figures()
    texts = [about_text(model.tokenizer, model.vocabulary, provenance_of(model)) for model in models]
    key = "+".join(dict.fromkeys(each.tokens_key for each in texts))
    shared = Figures({}, key, None if "+" in key else texts[0].bits)
    tokenizer = models[0].tokenizer  # an old record does not say how its text was read
    reading = {"tokens": tokenizer.kind, "lower": tokenizer.lower, "clean": tokenizer.clean}
    return shared.with_views({model.cell: view_of(model) for model in models}, reading)


def store_figures(item: Item, models: Sequence[Model]) -> None:
    item.figures = asdict(figures_of(models))


def provenance_of(model: Model) -> dict[str, Any]:
    provenance = model.record.get("provenance")
    return provenance if isinstance(provenance, dict) else {}


def choices_in(cells: Mapping[str, CellFigures]) -> dict[str, Any]:
    """The choices that give these settings, for models whose request is not known."""
    choices: dict[str, Any] = {"cells": list(cells)}
    for name, declared in TRAINING_FIELDS.items():
        values = {cell: each.settings[name] for cell, each in cells.items() if name in each.settings}
        if len(set(map(str, values.values()))) > 1:
            choices[name] = values
        elif values and (value := next(iter(values.values()))) != declared.default and name != "device":
            choices[name] = value
    return choices


def command_for(corpus: Sequence[str], choices: Choices, files: Mapping[str, str]) -> str:
    """`files` are by flag, as in {"valid": "held-out.txt"}."""
    given = {
        name: v for name, v in {**files, **choices}.items() if v != "" and (name, v) != ("recipe", "fast")
    }
    return f"textgen train {shlex.join(corpus)} --out my-run {as_flags(given)}".strip()
