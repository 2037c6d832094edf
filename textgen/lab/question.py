"""A question and its evidence, as plain data. The page, the report and the command line each draw it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

from textgen.inference.scoring import Tick, comparable
from textgen.inference.step import Steps
from textgen.lab.recording import Experiment, Recording, Spread, stored
from textgen.messages import Message, TextgenError
from textgen.models import catalog
from textgen.models.checkpoint import Model
from textgen.settings import Choices, as_flags

Label = str | Message
MOST_CHARACTERS = 1000


@dataclass
class Series:
    name: Label
    colour: str  # a cell, "first", "second" or "plain"
    x: Sequence[Label] | Sequence[float]
    y: Sequence[float] | Spread
    style: str = "solid"  # or dash, dot, points, bars or rows (bars that lie on their side)
    labels: Sequence[Label] = ()  # one for each point


@dataclass
class Chart:
    x: Label
    y: Label
    series: list[Series]
    log: str = ""  # the axes that are logarithmic, of "xy"
    shares: bool = False  # whether y is a share, to be shown in per cent


@dataclass
class Grid:
    """Numbers in squares, with the lowest of each column marked."""

    columns: Sequence[Label]
    rows: Sequence[Label]
    numbers: list[list[float]]


@dataclass
class Histograms:
    """For each gate: its name, its cell, and the share of its openings in each equal band from 0 to 1."""

    gates: list[tuple[Label, str, list[float]]]


@dataclass
class Chips:
    rows: list[tuple[Label, list[tuple[str, bool]]]]  # each token as it shows, and whether it is known


@dataclass
class TokenMap:
    model: Model
    marked: list[int]  # ids


Picture = Chart | Grid | Histograms | Chips | TokenMap


@dataclass
class Evidence:
    picture: Picture
    header: list[Label]
    rows: list[list[Label]]
    caption: list[Message]
    models: list[Model] = field(default_factory=list)  # that it was worked out with, just now
    recordings: list[Recording] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)  # that repeat the races, if the command line can

    def settings(self) -> list[str]:
        """Each race's corpus and flags, and each model's sizes."""
        lines = self.commands or [line for recording in self.recordings for line in recording.settings()]
        return lines + [f"{model.cell}: {as_flags(asdict(model.network.shape))}" for model in self.models]


@dataclass(frozen=True)
class Asked:
    """What a part of a question is given. A server brings its own steps, loader and tick."""

    text: str = ""
    models: Sequence[Model] = ()
    steps: Callable[[Model], Steps] = lambda model: Steps(model.network, threads=1)
    load: Callable[[str], list[Model]] = catalog.load
    tick: Tick = lambda share: None
    recording: Callable[[Experiment], Recording] = stored

    @property
    def lead(self) -> Model:
        """The model to show where there is room for only one."""
        return next((model for model in self.models if model.cell == "lstm"), self.models[0])


@dataclass(frozen=True, eq=False)
class Part:
    """One view of a question. A live one `reads` a text, with models of the student's choice."""

    title: Label
    method: Message
    show: Callable[[Asked], Evidence]
    reads: Literal["mixed", "sentence", "passage"] | None = None  # the kind of text that it opens on

    def evidence(self, asked: Asked) -> Evidence:
        if self.reads and not (asked.text.strip() and len(asked.text) <= MOST_CHARACTERS):
            raise TextgenError("Type a text of 1 to {limit:,} characters.", limit=MOST_CHARACTERS)
        if not comparable(asked.models):
            raise TextgenError("These models have different vocabularies. Choose the models of one run.")
        return self.show(asked)


@dataclass(frozen=True)
class OwnRun:
    name: Label
    choices: Choices
    corpus: str = ""  # a name, or else there is a text
    text: str = ""


@dataclass(frozen=True)
class Homework:
    """The smallest experiment that bears on a question, for a student to run as their own."""

    about: Message
    runs: Callable[[], list[OwnRun]]
    shows: Literal["losses", "overfitting", "costs", "before and after"] = "losses"


@dataclass(frozen=True, eq=False)
class Question:
    number: int
    title: Message
    parts: dict[str, Part]
    experiments: Sequence[Experiment] = ()
    homework: Homework | None = None
