"""Every setting, declared once. Flags, form fields, checks and checkpoint metadata come from here.

A user's *choices* are a plain dict that names only what they changed. A recipe is such a dict too.
"""

import difflib
import shlex
from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, Self

from textgen.messages import TextgenError

CELLS = ("rnn", "lstm", "gru")  # the built-in ones
BUDGETS = ("seconds", "steps", "epochs")
_OTHER_NAMES = {"lr": "rate", "learning_rate": "rate", "bptt": "window", "max_tokens": "length"}
Choices = Mapping[str, Any]


def setting(default: Any, help: str, allowed: tuple[Any, ...] = (), per_cell: bool = False) -> Any:
    """Declare a setting. `allowed` is (lowest, highest) for a number and the options for a word.

    A default of None means automatic: `data/corpus.py` or `training/plan.py` chooses the value, and
    from then on it is never None. A `per_cell` setting may differ between the cells of a race.
    """
    about = {"help": help, "allowed": allowed, "per_cell": per_cell, "auto": default is None}
    return field(default=default, metadata=about)


@dataclass(frozen=True)
class Group:
    """Settings that belong together and check themselves."""

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, checked(each, getattr(self, each.name)))

    @classmethod
    def pick(cls, choices: Choices, cell: str = "") -> Self:
        """Build the group from those of `choices` that are its own, as they apply to `cell`."""
        names = {each.name for each in fields(cls)}
        return cls(**{name: value for name, value in for_cell(choices, cell).items() if name in names})

    @classmethod
    def of(cls, choices: Choices) -> Self:
        """The same, when every choice must be the group's own."""
        for name in choices:
            known(name, [each.name for each in fields(cls)])
        return cls.pick(choices)


@dataclass(frozen=True)
class Reading(Group):
    """How files become tokens."""

    tokens: str = setting(None, "How text is split", ("char", "word", "whitespace", "subword"))
    lines: bool = setting(None, "Each line is a document")
    running_text: bool = setting(None, "Documents follow on from each other: keep their order")
    lower: bool = setting(None, "Lower-case the text")
    clean: bool = setting(None, "Remove HTML debris from news text")
    column: str = setting(None, "The column that holds a table's text")
    encoding: str = setting(None, "The files' encoding")
    vocab_size: int = setting(None, "Vocabulary cap (0: none)", (0, 2_000_000))
    min_count: int = setting(1, "Rarer tokens become unknown", (1, 1_000_000))
    min_document: int = setting(0, "Train only on documents of this many tokens", (0, 1_000_000))


@dataclass(frozen=True)
class Shape(Group):
    """The size of a network."""

    embedding: int = setting(None, "Embedding size", (1, 4096))
    hidden: int = setting(None, "Hidden size", (1, 4096), per_cell=True)
    layers: int = setting(1, "Recurrent layers", (1, 8))
    tie: bool = setting(None, "Tie the output layer to the embedding")


@dataclass(frozen=True)
class Learning(Group):
    """How one cell learns."""

    optimizer: str = setting("soap", "Optimiser", ("soap", "adam", "sgd"))
    rate: float = setting(None, "Learning rate", (1e-7, 1000), per_cell=True)
    schedule: str = setting(None, "Rate schedule", ("decay", "average", "constant", "plateau"))
    slow_start: float = setting(None, "Share of the run for a slow start", (0, 0.9))
    beta2: float = setting(None, "Adam's memory of squared gradients", (0.5, 0.9999))
    clip: float = setting(1.0, "Gradient clipping (0: none)", (0, 1000))
    weight_decay: float = setting(None, "Weight decay", (0, 10), per_cell=True)
    dropout: float = setting(None, "Dropout", (0, 0.9), per_cell=True)
    weight_drop: float = setting(None, "Recurrent weight dropout", (0, 0.9), per_cell=True)
    orthogonal: bool = setting(False, "Start with orthogonal recurrent weights")
    negatives: int = setting(None, "Sampled softmax size (0: full softmax)", (0, 65_536))


@dataclass(frozen=True)
class Course(Group):
    """What all the cells of a race share. The first budget to run out ends the run."""

    seconds: float = setting(0.0, "Time budget in seconds", (0, 1e7))
    steps: int = setting(0, "Budget in steps", (0, 10**9))
    epochs: float = setting(0.0, "Budget in epochs", (0, 1e6))
    batch: int = setting(None, "Windows per step", (1, 4096))
    window: int = setting(None, "Tokens per window", (1, 2048))
    order: str = setting("carried", "Order of the windows", ("carried", "shuffled", "unshuffled"))
    targets: str = setting("all", "Positions that give a loss", ("all", "last"))
    seed: int = setting(0, "Random seed", (0, 2**32 - 1))
    check_every: int = setting(None, "Steps between held-out checks", (0, 10**9))
    sample_every: int = setting(None, "Steps between samples (0: at each check)", (0, 10**9))
    sample_length: int = setting(None, "Tokens per sample (0: none)", (0, 1000))
    epoch_reports: bool = setting(False, "Score all held-out text after each epoch")
    epoch_checkpoints: bool = setting(False, "Keep a checkpoint of each epoch")
    device: str = setting("auto", "Device: auto, cpu, cuda or cuda:N")
    precision: str = setting("auto", "Arithmetic (auto: bf16 where it is fast)", ("auto", "fp32"))
    half: bool = setting(False, "Store the weights as fp16")
    plain: bool = setting(False, "Turn every fast path off")


@dataclass(frozen=True)
class Sampling(Group):
    """How text is drawn from a model."""

    temperature: float = setting(0.8, "Temperature", (0, 100))
    top_k: int = setting(0, "Top-k (0: all)", (0, 2_000_000))
    top_p: float = setting(1.0, "Top-p (1: all)", (1e-9, 1))
    length: int = setting(100, "Length in tokens", (0, 10_000_000))
    seed: int = setting(-1, "Seed (-1: random)", (-1, 2**63 - 1))
    until_end: bool = setting(False, "Stop at the end of the document, or else of a line or a sentence")
    finish: bool = setting(False, "After that length, finish the document, line or sentence")
    acrostic: str = setting("", "Begin each line with the next of these characters")
    plain: bool = setting(False, "Turn every fast path off")


@dataclass(frozen=True)
class Search(Group):
    """How beam search looks for the likeliest continuations."""

    width: int = setting(5, "Beam width", (1, 4096))
    length: int = setting(25, "Longest beam, in tokens", (1, 10_000))
    normalise: bool = setting(False, "Rank beams by log-probability per token")
    plain: bool = setting(False, "Turn every fast path off")


@dataclass(frozen=True)
class Scoring(Group):
    """How a text is scored."""

    each: bool = setting(False, "One score for each line or row, each from a fresh start")
    column: str = setting("", "The column that holds a table's text")
    encoding: str = setting("", "The files' encoding")
    plain: bool = setting(False, "Turn every fast path off")


TRAINING_GROUPS = (Reading, Shape, Learning, Course)
TRAINING_FIELDS = {each.name: each for group in TRAINING_GROUPS for each in fields(group)}

# What the classic tutorials share: plain Adam at a fixed rate, and the whole softmax.
_CLASSIC: Choices = {
    "optimizer": "adam", "rate": 0.001, "beta2": 0.999, "schedule": "constant", "clip": 0, "tie": False,
    "weight_decay": 0, "dropout": 0, "weight_drop": 0, "negatives": 0, "slow_start": 0,
}  # fmt: skip
RECIPES: dict[str, Choices] = {
    "fast": {},  # everything follows from the corpus and the budget: see training/plan.py
    "news-lab": {
        **_CLASSIC, "tokens": "whitespace", "lower": True, "vocab_size": 0,
        "embedding": 128, "hidden": 512, "layers": 2,
        "batch": 32, "window": 100, "order": "shuffled", "epochs": 20, "sample_length": 100,
    },
    "news-lab-small": {
        **_CLASSIC, "tokens": "whitespace", "lower": True, "vocab_size": 5000,
        "embedding": 64, "hidden": 128, "layers": 2, "rate": 0.003,
        "batch": 32, "window": 50, "order": "shuffled", "epochs": 2, "sample_length": 100,
    },
    "tang-poems": {
        **_CLASSIC, "cells": ("gru",), "tokens": "char", "vocab_size": 10_000,
        "embedding": 512, "hidden": 512, "layers": 2, "dropout": 0.5, "clip": 5,
        "batch": 128, "window": 20, "order": "shuffled", "epochs": 20,
        "epoch_reports": True, "sample_length": 30,
    },
    "one-paragraph": {
        **_CLASSIC, "cells": ("gru",), "tokens": "char",
        # 40 wide: two directions of 20, fed one character at a time, are two forward GRUs.
        "embedding": 10, "hidden": 40, "rate": 0.005,
        "batch": 1, "window": 4, "steps": 5000, "seed": 123,
        "sample_every": 1000, "sample_length": 32,
    },
    "sentences": {
        **_CLASSIC, "cells": ("lstm", "gru"), "tokens": "whitespace", "lines": True,
        "vocab_size": 51_200, "embedding": 256, "hidden": 256, "layers": 2,
        "batch": 32, "window": 32, "epochs": 20, "epoch_reports": True, "epoch_checkpoints": True,
    },
    "text8": {
        **_CLASSIC, "cells": ("lstm",), "tokens": "whitespace", "vocab_size": 50_000,
        "embedding": 1000, "hidden": 500, "dropout": 0.5, "rate": 0.01, "schedule": "plateau",
        "clip": 1, "batch": 32, "window": 50, "epochs": 2, "seed": 53113,
    },
}  # fmt: skip


def checked(declared: Field[Any], value: Any) -> Any:
    """Return `value` as the setting's type, or say what the setting accepts."""
    name, kind, allowed = declared.name, declared.type, declared.metadata["allowed"]
    if value is None and declared.default is None:
        return None
    if kind in (int, float):
        low, high = allowed
        try:
            number = value if isinstance(value, int) else float(value)
            if low <= number <= high and (kind is float or number == int(number)):
                return float(number) if kind is float else int(number)
        except (TypeError, ValueError, OverflowError):
            pass
        if kind is int:
            raise TextgenError(
                "{name} must be a whole number from {low:,} to {high:,}, not {value!r:.40}.",
                name=name, low=low, high=high, value=value,
            )  # fmt: skip
        raise TextgenError(
            "{name} must be a number from {low:g} to {high:g}, not {value!r:.40}.",
            name=name, low=low, high=high, value=value,
        )  # fmt: skip
    if allowed or kind is bool:
        return one_of(name, value, allowed or (True, False))
    if not isinstance(value, str):
        raise TextgenError("{name} must be text, not {value!r:.40}.", name=name, value=value)
    return value


def one_of(name: str, value: Any, options: tuple[Any, ...]) -> Any:
    if value not in options:
        raise TextgenError(
            "{name} must be one of {options}, not {value!r:.40}.",
            name=name, options=", ".join(map(str, options)), value=value,
        )  # fmt: skip
    return value


def resolve(choices: Choices) -> dict[str, Any]:
    """Check a user's training choices and lay them over their recipe."""
    given = {name: value for name, value in choices.items() if value is not None and value != ""}
    recipe = dict(RECIPES[one_of("recipe", given.setdefault("recipe", "fast"), tuple(RECIPES))])
    for name, value in given.items():
        if name == "cells":
            given[name] = _cells(value)
        elif name != "recipe":
            given[name] = _value(TRAINING_FIELDS[known(name, TRAINING_FIELDS)], value)
    for name, value in given.items():
        if isinstance(value, Mapping) and name in recipe:  # the other cells keep the recipe's value
            given[name] = dict.fromkeys((*CELLS, *given.get("cells", ())), recipe[name]) | dict(value)
    budgets = [given[name] for name in BUDGETS if name in given]
    if budgets and not any(budgets):
        raise TextgenError("The budget is zero. Give seconds, steps or epochs above zero.")
    if "steps" in given or "epochs" in given:  # seconds only cut a recipe short
        recipe.pop("steps", None)
        recipe.pop("epochs", None)
    return {**recipe, **given}


def for_cell(choices: Choices, cell: str) -> dict[str, Any]:
    """The choices that apply to one cell."""
    values = {name: v.get(cell) if isinstance(v, Mapping) else v for name, v in choices.items()}
    return {name: value for name, value in values.items() if value is not None}


def known(name: str, names: Collection[str]) -> str:
    if name not in names:
        meant = _OTHER_NAMES.get(name, str(name))
        starting = [each for each in names if each.startswith(meant)]
        if not (
            close := difflib.get_close_matches(meant, starting or names, n=1, cutoff=0 if starting else 0.6)
        ):
            raise TextgenError(
                "There is no setting {name!r}. There are: {names}.", name=name, names=", ".join(names)
            )
        raise TextgenError("There is no setting {name!r}. Is it {near}?", name=name, near=close[0])
    return name


def as_flags(choices: Choices) -> str:
    """The choices as they are typed on the command line."""
    flags = []
    for name, value in choices.items():
        flag = name.replace("_", "-")
        if isinstance(value, Mapping):
            value = [f"{cell}={each}" for cell, each in value.items()]
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            typed = ",".join(value) if isinstance(value, list | tuple) else str(value)
            flags.append(f"--{flag} {shlex.quote(typed)}")
    return " ".join(flags)


def _cells(value: Any) -> tuple[str, ...]:
    names = value.lower().replace(",", " ").split() if isinstance(value, str) else value
    if not names:
        raise TextgenError("Choose at least one cell: rnn, lstm or gru.")
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise TextgenError("{name} must be text, not {value!r:.40}.", name="cells", value=value)
    chosen = dict.fromkeys(name.lower() for name in names)  # the plan checks that each exists
    return tuple(sorted(chosen, key=lambda name: CELLS.index(name) if name in CELLS else len(CELLS)))


def _value(declared: Field[Any], value: Any) -> Any:
    """Check one value. A per-cell one may be a dict, or text such as `rnn=512,lstm=256`."""
    if declared.metadata.get("per_cell"):
        if isinstance(value, str) and "=" in value:
            pairs = (part.partition("=") for part in value.lower().split(","))
            value = {cell.strip(): number for cell, _, number in pairs}
        if isinstance(value, Mapping):
            return {getattr(c, "__name__", str(c)).lower(): checked(declared, v) for c, v in value.items()}
    return checked(declared, value)
