"""The `fast` recipe: fill in what the user left open, from the corpus and the budget alone.

Nothing here reads a clock, so the same request on the same machine gives the same plan. The
constants were tuned on validation text; docs/performance.md has the method.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from textgen.data.corpus import Corpus
from textgen.messages import Message, TextgenError
from textgen.models import hardware
from textgen.models.checkpoint import Model
from textgen.models.network import GATES, count_parameters, multiply_adds
from textgen.settings import CELLS, Choices, Course, Learning, Shape

DEFAULT_SECONDS = 30
MOST_BYTES = 16e9  # of estimated training memory, on a CPU
WIDTH = {"rnn": 1.875, "lstm": 1.0, "gru": 1.0}  # so that a token takes each about the same time
# At those widths times 256, for an untied and for a tied network.
RATE = {"rnn": (0.008, 0.005), "lstm": (0.02, 0.007), "gru": (0.012, 0.005)}


@dataclass(frozen=True)
class Plan:
    recipe: str
    course: Course
    shapes: dict[str, Shape]
    learning: dict[str, Learning]
    checks: int  # on held-out text, over the whole run
    check_tokens: int
    asked_batch: str = ""  # if the text was too short for it

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Plan":
        shapes = {cell: Shape(**each) for cell, each in stored["shapes"].items()}
        learning = {cell: Learning(**each) for cell, each in stored["learning"].items()}
        return replace(cls(**stored), course=Course(**stored["course"]), shapes=shapes, learning=learning)

    def notes(self) -> list[Message]:
        if not self.asked_batch:
            return []
        used = f"{self.course.batch} x {self.course.window}"
        return [
            Message(
                "The text is short, so a batch is {used} tokens, not {asked}.",
                used=used,
                asked=self.asked_batch,
            )
        ]

    def work_per_token(self, vocabulary: int) -> float:
        """All the cells' multiply-adds for one training token, forward only."""
        batch = self.course.batch * self.course.window
        return sum(
            multiply_adds(cell, _outputs(vocabulary, self.learning[cell].negatives, batch), shape)
            for cell, shape in self.shapes.items()
        )

    def estimated_seconds(self, corpus: Corpus) -> float:
        """A rough figure: machines of one kind differ by a factor of two."""
        batch = self.course.batch * self.course.window
        steps = _budget_in_tokens(self.course, len(corpus.train)) / batch
        overhead = len(self.shapes) * (4e-4 + 4e-5 * self.course.window)  # calls into torch
        seconds = steps * (
            batch * self.work_per_token(len(corpus.vocabulary)) / _speed(self.course) + overhead
        )
        return min(seconds, self.course.seconds or math.inf)

    def estimated_bytes(self, vocabulary: int) -> int:
        """Weights, gradients, Adam's state and the copies for saving; then one batch's activations."""
        total = 0
        for cell, shape in self.shapes.items():
            per_token = shape.layers * shape.hidden * (4 * GATES[cell] + 6) + 6 * shape.embedding
            total += 40 * count_parameters(cell, vocabulary, shape)[1] + 4 * 512 * vocabulary
            total += 4 * per_token * max(self.course.batch * self.course.window, self.check_tokens)
        return total


def make_plan(corpus: Corpus, choices: Choices, start_from: Sequence[Model] = ()) -> Plan:
    size, vocabulary = len(corpus.train), len(corpus.vocabulary)
    cells = [model.cell for model in start_from] or choices.get("cells", CELLS)
    if not any(choices.get(budget) for budget in ("seconds", "steps", "epochs")):
        choices = {**choices, "seconds": DEFAULT_SECONDS}
    large = vocabulary > 1500  # the output layer would be most of the work

    # A step covers a small part of the text, and at most about 2,000 tokens.
    window = choices.get("window", 24)
    batch = choices.get("batch", int(_between(4, size / 32 / window, 64)))
    course = Course.pick({"sample_length": 40 if large else 120, **choices, "batch": batch, "window": window})
    fitted = min(window, max(2, size // 4)) if size < 2 * window else window
    course = replace(course, window=fitted, batch=min(batch, math.ceil((size + 1) / fitted)))
    shrunk = course.window < window or (course.batch < batch and "batch" in choices)

    # With more work to spend a wider network pays, until the text is too short to fill it.
    most_tokens = _budget_in_tokens(course, size)
    work = min((course.seconds or math.inf) * _speed(course) / len(cells), most_tokens**1.5 * 1000)
    width = _between(64, min(256 * (work / 5e11) ** 0.28, (5.2 if large else 7) * size ** (1 / 3)), 1024)
    embedding = _rounded(width / 2 if large else _between(48, vocabulary / 4, width / 2), 16)

    shapes, learning = {}, {}
    for cell in cells:
        sizes = {"embedding": embedding, "hidden": _rounded(width * WIDTH[cell], 32), "tie": large}
        shapes[cell] = Shape.pick(_over(sizes, choices, cell))
    shapes |= {model.cell: model.network.shape for model in start_from}
    negatives = (256 if work < 5e12 else 1024) if large and corpus.held_out else 0
    outputs = _outputs(vocabulary, negatives, course.batch * course.window)
    cost = sum(multiply_adds(cell, outputs, shape) for cell, shape in shapes.items())
    tokens = min(most_tokens, (course.seconds or math.inf) * _speed(course) / cost)
    # A paragraph would be learnt by heart in a blink. Spread that over the time asked for.
    paced = (
        {"slow_start": 0.7}
        if not corpus.held_out and 100 * course.seconds >= size < most_tokens / 1e3
        else {}
    )
    for cell, shape in shapes.items():
        rate = RATE[cell][shape.tie] * min(1.2, 256 * WIDTH[cell] / shape.hidden) ** 0.6 / shape.layers
        rate = _over({"rate": rate / 4 if start_from else rate}, choices, cell)["rate"]
        tuned = _learning(
            shape, rate, tokens / size if corpus.held_out else 0, size / (course.batch * window)
        )
        learning[cell] = Learning.pick(_over({**tuned, **paced, "negatives": negatives}, choices, cell))

    # Checks take about a thirtieth of the run. A forward pass is a third of a training step.
    spare = tokens * cost / 10 / sum(multiply_adds(cell, vocabulary, s) for cell, s in shapes.items())
    checks = 60 if paced else int(_between(6, spare / 6000, 30))
    asked = f"{batch} x {window}" if shrunk else ""
    plan = Plan(
        choices["recipe"],
        course,
        shapes,
        learning,
        checks,
        int(_between(2048, spare / checks, 16_384)),
        asked,
    )
    if (needed := plan.estimated_bytes(vocabulary)) > MOST_BYTES:
        raise too_large(needed, MOST_BYTES)
    return plan


def too_large(needed: float, limit: float) -> TextgenError:
    return TextgenError(
        "This run would need about {needed:,.1f} GB; the limit is {limit:g} GB. "
        "Lower the sizes, the batch or the vocabulary cap.",
        needed=needed / 1e9, limit=limit / 1e9,
    )  # fmt: skip


def _learning(shape: Shape, rate: float, epochs: float, steps_per_epoch: float) -> dict[str, float]:
    """Regularise in proportion to how often the text will be seen again."""
    repeats = math.log2(max(1, epochs / 2))
    return {
        "rate": rate,
        "beta2": 0.999 if shape.tie else 0.99,  # a rare token's row has a gradient only now and then
        # Weights forget over about an epoch.
        "weight_decay": min(0.5, 0.85 / (rate * max(steps_per_epoch, 200))) if epochs else 0,
        "dropout": min(0.4, (0.08 if shape.tie else 0.03) * repeats),
        "weight_drop": min(0.4, (0.1 if shape.tie else 0.05) * repeats) if repeats > 1 else 0,
    }


def _over(automatic: Choices, choices: Choices, cell: str) -> Choices:
    """The automatic values, with whatever the user chose for this cell laid over them."""
    chosen = {name: v.get(cell) if isinstance(v, dict) else v for name, v in choices.items()}
    return {**automatic, **{name: value for name, value in chosen.items() if value is not None}}


def _speed(course: Course) -> float:
    """Typical training speed, in forward multiply-adds a second."""
    device = hardware.choose_device(course.device)
    if device.type == "cuda":
        return 1e12
    bf16 = course.precision == "auto" and hardware.fastest_dtype(device) == torch.bfloat16
    return (2e10 if bf16 else 0.9e10) * hardware.cores() ** (1 if hardware.cores() <= 3 else 0.7)


def _budget_in_tokens(course: Course, size: int) -> float:
    return min(course.steps * course.batch * course.window or math.inf, course.epochs * size or math.inf)


def _outputs(vocabulary: int, negatives: int, batch: int) -> int:
    """The rows of the output layer that one training step uses."""
    return min(vocabulary, negatives + batch // 2) if negatives else vocabulary


def _between(low: float, value: float, high: float) -> float:
    return max(low, min(value, high))


def _rounded(value: float, unit: int) -> int:
    return unit * max(1, round(value / unit))
