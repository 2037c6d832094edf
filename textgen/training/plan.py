"""The `fast` recipe: fill in what the user left open, from the corpus and the budget.

Only a budget in seconds brings in the machine's speed. The constants were tuned on validation
text; docs/performance.md has the method.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from textgen.data.corpus import Corpus
from textgen.messages import Message, TextgenError
from textgen.models import hardware
from textgen.models.checkpoint import Model
from textgen.models.own import Cells, known_cells
from textgen.models.sizes import Sizes, sizes_of, weight_shapes
from textgen.settings import BUDGETS, CELLS, Choices, Course, Learning, Shape, for_cell
from textgen.training.speed import training_speed

DEFAULT_SECONDS = 30
MOST_BYTES = 16e9  # of estimated training memory
LARGE_VOCABULARY = 1500  # above this, the output layer would be most of the work

USUAL_WORK = 9e11  # multiply-adds for one cell: about 15 seconds on two recent cores
WINDOW, LONG_WINDOW = 24, 48  # the long one pays once there is more than twice the usual work
USUAL_STEP, GPU_STEP, FEWEST_ROWS = 1536, 12_288, 4  # tokens, tokens and windows
STEPS_PER_EPOCH = 32  # at least, so that a step covers a small part of the text

USUAL_WIDTH, LETTERS_WIDTH = 256, 288  # for a large vocabulary, and for a small one
# Width follows the work to the first power below the usual work, and to the second above it.
SHRINKING, GROWTH = 0.45, 0.28
BATCH_SHRINKING = 0.2  # the same for the batch. It is slight, since each step has a fixed cost too
NARROWEST, WIDEST = 64, 1024
WIDTH_PER_ROOT = {False: 7, True: 5.2}  # times the text's cube root, for a small and a large vocabulary
RELATIVE_WIDTH = {"rnn": 1.875}  # so that a token takes each cell about the same time

# At the usual width, for an untied and for a tied network. A cell of one's own gets the GRU's.
RATE = {"rnn": (0.008, 0.005), "lstm": (0.02, 0.007), "gru": (0.012, 0.005)}
SGD_RATE = {"rnn": 0.5, "lstm": 4.0, "gru": 2.0}
FURTHER_RATE = 0.25  # of the usual one, for models that are trained further

NEGATIVES, LONG_NEGATIVES, LONG_WORK = 256, 1024, 5e12
SLOW_START = 0.7
AVERAGE_AFTER = 6  # epochs: a run that is longer ends by averaging its weights
CHECK_SHARE = 1 / 30  # of the run's arithmetic
FEWEST_CHECKS, MOST_CHECKS, PACED_CHECKS = 6, 30, 60
FEWEST_CHECK_TOKENS, USUAL_CHECK_TOKENS, MOST_CHECK_TOKENS = 2048, 6000, 16_384


@dataclass(frozen=True)
class Plan:
    """Every setting of a race, with no value left open."""

    recipe: str
    course: Course
    shapes: dict[str, Shape]
    learning: dict[str, Learning]
    sizes: dict[str, Sizes]
    checks: int  # on held-out text, over the whole run
    check_tokens: int
    remarks: list[Message] = field(default_factory=list)

    def notes(self) -> list[Message]:
        return [*self.remarks, *hardware.device_notes(self.course.device)]

    def estimated_seconds(self, corpus: Corpus) -> float:
        """A rough figure: it may be out by half."""
        course, vocabulary = self.course, len(corpus.vocabulary)
        if (tokens := _budget_in_tokens(course, len(corpus.train))) == math.inf:
            return course.seconds
        work = sum(
            _work_per_token(self.sizes[cell], shape, vocabulary, self.learning[cell].negatives, course)
            for cell, shape in self.shapes.items()
        )
        calls = len(self.shapes) * (4e-4 + 4e-5 * course.window) / (course.batch * course.window)
        return min(tokens * (work / training_speed(course) + calls), course.seconds or math.inf)

    def estimated_bytes(self, vocabulary: int) -> int:
        """Weights, gradients, Adam's state and the copies for saving; then one batch's activations."""
        total, tokens = 0, self.course.batch * self.course.window
        for cell, shape in self.shapes.items():
            logits = vocabulary * (3 * tokens if self.course.plain else 512)
            per_token = shape.layers * shape.hidden * (10 if cell == "rnn" else 22) + 6 * shape.embedding
            total += 40 * self.sizes[cell].total + 4 * (logits + per_token * max(tokens, self.check_tokens))
        return total


def make_plan(corpus: Corpus, choices: Choices, start_from: Sequence[Model] = (), cells: Cells = ()) -> Plan:
    """`choices` come from `settings.resolve`. Whatever they name is kept, and the rest is chosen to suit."""
    classes = _classes(choices, start_from, cells)
    size, vocabulary = len(corpus.train), len(corpus.vocabulary)
    large = vocabulary > LARGE_VOCABULARY
    if not any(choices.get(budget) for budget in BUDGETS):
        choices = {**choices, "seconds": DEFAULT_SECONDS}
    course = Course.pick(
        {"sample_length": 40 if large else 120, "check_every": 0, "sample_every": 0, **choices}
    )
    on_gpu = hardware.choose_device(course.device).type == "cuda"
    all_work = course.seconds * training_speed(course) if course.seconds else math.inf

    course, remarks = _choose_batch(course, size, all_work / len(classes), large, on_gpu)
    most_tokens = _budget_in_tokens(course, size)
    work = min(all_work / len(classes), _work_for(most_tokens))  # for each cell
    shapes = {cell: _choose_shape(cell, choices, work, size, vocabulary) for cell in classes}
    shapes |= {model.cell: model.network.shape for model in start_from}
    sizes = {cell: sizes_of(classes[cell], vocabulary, shape) for cell, shape in shapes.items()}

    negatives = (NEGATIVES if work < LONG_WORK else LONG_NEGATIVES) if large and corpus.held_out else 0
    # A GPU would have to wait for the sample to be drawn, and gets through the whole softmax quickly.
    negatives = 0 if on_gpu or course.plain else choices.get("negatives", negatives)
    cost = sum(_work_per_token(sizes[cell], shapes[cell], vocabulary, negatives, course) for cell in shapes)
    tokens = min(most_tokens, all_work / cost)
    # A paragraph would be learnt by heart in a blink. Spread that over the time asked for.
    paced = not corpus.held_out and 100 * course.seconds >= size < most_tokens / 1000

    learning = {}
    for cell, shape in shapes.items():
        given = for_cell(choices, cell)
        usual_rate = _choose_rate(cell, shape, given.get("optimizer"))
        rate = given.get("rate", usual_rate * (FURTHER_RATE if start_from else 1))
        epochs = tokens / size if corpus.held_out else 0
        automatic = _choose_regularising(shape, rate, epochs, size / (course.batch * course.window))
        automatic |= {"rate": rate, "slow_start": SLOW_START * paced, "beta2": 0.999 if shape.tie else 0.99}
        is_textbook = given.get("optimizer") in ("adam", "sgd")
        automatic["schedule"] = "average" if epochs > AVERAGE_AFTER and not is_textbook else "decay"
        learning[cell] = Learning.pick({**automatic, **given, "negatives": negatives})
        if not any("weight_hh_" in name for name in weight_shapes(classes[cell], vocabulary, shape)):
            learning[cell] = replace(learning[cell], weight_drop=0, orthogonal=False)
            if given.get("weight_drop") or given.get("orthogonal"):
                remarks.append(
                    Message(
                        "{cell} has no weight_hh, so it gets no weight drop and no orthogonal start.",
                        cell=cell,
                    )
                )

    # A check has no backward pass, so it reads three tokens for the price of one.
    spare = 3 * CHECK_SHARE * tokens * cost / sum(each.multiply_adds for each in sizes.values())
    checks = PACED_CHECKS if paced else int(_between(FEWEST_CHECKS, spare / USUAL_CHECK_TOKENS, MOST_CHECKS))
    check_tokens = int(_between(FEWEST_CHECK_TOKENS, spare / checks, MOST_CHECK_TOKENS))
    plan = Plan(choices["recipe"], course, shapes, learning, sizes, checks, check_tokens, remarks)
    if (needed := plan.estimated_bytes(vocabulary)) > MOST_BYTES:
        raise too_large(needed, MOST_BYTES)
    return plan


def _classes(choices: Choices, start_from: Sequence[Model], own: Cells) -> dict[str, type[nn.Module]]:
    """The cells that will race. Every cell that a setting names must be a known one."""
    earlier = {model.cell: model.network.cell for model in start_from}
    known, names = known_cells(own) | earlier, choices.get("cells", CELLS)
    for name in (
        *names,
        *(cell for value in choices.values() if isinstance(value, Mapping) for cell in value),
    ):
        if name not in known:
            raise TextgenError(
                "There is no cell {name!r:.40}. Choose from {known}, or supply its class.",
                name=name, known=", ".join(known),
            )  # fmt: skip
    return earlier or {name: known[name] for name in names}


def _choose_batch(
    course: Course, size: int, work: float, large: bool, on_gpu: bool
) -> tuple[Course, list[Message]]:
    """With little work to spend, smaller batches give more steps. A short text may not fill even one."""
    filled = min(1, work / USUAL_WORK * (1 if large else 2)) ** BATCH_SHRINKING
    most = min(size / STEPS_PER_EPOCH, GPU_STEP if on_gpu else USUAL_STEP * filled)
    planned = min(course.steps * most or math.inf, course.epochs * size or math.inf)
    is_long = min(work, _work_for(planned)) > 2 * USUAL_WORK and most >= USUAL_STEP
    window = course.window or (LONG_WINDOW if is_long else WINDOW)
    batch = course.batch or _rounded(max(FEWEST_ROWS, most / window), FEWEST_ROWS)
    fitted = min(window, max(2, size // 4)) if size < 2 * window else window
    rows, remarks = min(batch, math.ceil((size + 1) / fitted)), []
    if fitted < window or (course.batch and rows < batch):
        used, asked = f"{rows} x {fitted}", f"{batch} x {window}"
        remarks = [
            Message("The text is short, so a batch is {used} tokens, not {asked}.", used=used, asked=asked)
        ]
    return replace(course, window=fitted, batch=rows), remarks


def _choose_shape(cell: str, choices: Choices, work: float, size: int, vocabulary: int) -> Shape:
    """With more work to spend a wider network pays, until the text is too short to fill it."""
    large = vocabulary > LARGE_VOCABULARY
    by_work = USUAL_WIDTH * (work / USUAL_WORK) ** (GROWTH if work > USUAL_WORK else SHRINKING)
    if not large:  # a model of letters has no embedding to fill, and suffers more from being narrow
        by_work = LETTERS_WIDTH * (work / USUAL_WORK) ** GROWTH
    by_text = WIDTH_PER_ROOT[large] * size ** (1 / 3)
    width = _between(NARROWEST, min(by_work, by_text), WIDEST)
    # Many words need room to differ, so their embedding narrows more slowly than the network.
    embedding = max(width / 2, 8 * width**0.5) if large else _between(48, vocabulary / 4, width / 2)
    automatic = {
        "embedding": _rounded(embedding, 16),
        "hidden": _rounded(width * RELATIVE_WIDTH.get(cell, 1), 32),
        "tie": large,
    }
    return Shape.pick({**automatic, **for_cell(choices, cell)})


def _choose_rate(cell: str, shape: Shape, optimizer: str | None) -> float:
    """A wider or a deeper network needs smaller steps."""
    like = cell if cell in CELLS else "gru"
    if optimizer == "sgd":
        return SGD_RATE[like]
    narrowness = min(1.2, USUAL_WIDTH * RELATIVE_WIDTH.get(cell, 1) / shape.hidden)
    return _tidy(RATE[like][shape.tie] * narrowness**0.6 / shape.layers)


def _choose_regularising(shape: Shape, rate: float, epochs: float, steps_per_epoch: float) -> dict[str, Any]:
    """Regularise in proportion to how often the text will be seen again."""
    repeats = math.log2(max(1, epochs / 2))
    # Each step, so that weights forget over about an epoch. If an epoch is only a few steps, that would be
    # too fast to learn letters. Rare words are memorised so readily that they need it all the same.
    forgetting = 0.7 / max(steps_per_epoch, 64) if shape.tie else 0.85 / max(steps_per_epoch, 200)
    return {
        "weight_decay": _tidy(min(2 if shape.tie else 0.5, forgetting / rate)) if epochs else 0,
        "dropout": _tidy(min(0.4, (0.08 if shape.tie else 0.03) * repeats)) if repeats > 0.5 else 0,
        "weight_drop": _tidy(_between(0, (0.15 if shape.tie else 0.075) * (repeats - 1.3), 0.4)),
    }


def too_large(needed: float, limit: float) -> TextgenError:
    return TextgenError(
        "This run would need about {needed:,.1f} GB; the limit is {limit:g} GB. "
        "Lower the sizes, the batch or the vocabulary cap.",
        needed=needed / 1e9, limit=limit / 1e9,
    )  # fmt: skip


def _budget_in_tokens(course: Course, size: int) -> float:
    return min(course.steps * course.batch * course.window or math.inf, course.epochs * size or math.inf)


def _work_for(tokens: float) -> float:
    """The multiply-adds that are worth spending on a budget in tokens."""
    return 1000 * tokens**1.5


def _work_per_token(sizes: Sizes, shape: Shape, vocabulary: int, negatives: int, course: Course) -> float:
    """Forward multiply-adds in training. About half of a batch's targets are distinct."""
    outputs = min(vocabulary, negatives + course.batch * course.window // 2) if negatives else vocabulary
    return sizes.multiply_adds - (vocabulary - outputs) * (shape.embedding if shape.tie else shape.hidden)


def _between(low: float, value: float, high: float) -> float:
    return max(low, min(value, high))


def _rounded(value: float, unit: int) -> int:
    return unit * max(1, round(value / unit))


def _tidy(value: float) -> float:
    """Two digits, so that it can be read out and typed again."""
    return float(f"{value:.2g}")
