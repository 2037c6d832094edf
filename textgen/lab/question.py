"""A question and its evidence, as plain data. The page and the command line each draw it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field

from textgen.lab.recording import Experiment, Recording, Spread, stored
from textgen.messages import Message, TextgenError
from textgen.models import catalog
from textgen.models.checkpoint import Model
from textgen.settings import as_flags

Label = str | Message
Loader = Callable[[str], list[Model]]
MOST_CHARACTERS = 1000


@dataclass
class Series:
    name: Label
    colour: str  # a cell, "first", "second" or "plain"
    x: Sequence[Label] | Sequence[float]
    y: Sequence[float] | Spread
    style: str = "solid"  # or dash, dot, points or bars
    labels: Sequence[Label] = ()  # one for each point


@dataclass
class Chart:
    x: Label
    y: Label
    series: list[Series]
    log: str = ""  # the axes that are logarithmic, of "xy"
    ticks: Sequence[str] = ()  # names for x = 0, 1, 2, ...


@dataclass
class Grid:
    """Shaded numbers. If there are `labels`, they are written in the squares."""

    x: Label
    columns: Sequence[Label]
    rows: Sequence[Label]
    shades: list[list[float]]
    labels: list[list[str]] | None = None


@dataclass
class Chips:
    rows: dict[str, list[tuple[str, bool]]]  # each token, and whether it is known


@dataclass
class Evidence:
    picture: Chart | Grid | Chips
    header: list[Label]
    rows: list[list[Label]]
    caption: list[Message]
    models: list[Model] = field(default_factory=list)  # that it was worked out with, just now
    recording: Recording | None = None
    command: str = ""

    def sources(self) -> list[Message]:
        """Where the numbers come from."""
        names = ", ".join(model.name for model in self.models)
        sources = [Message("Worked out just now with {models}.", models=names)] if names else []
        if recording := self.recording:
            facts = {"corpus": "; ".join(dict.fromkeys(race["corpus"] for race in recording.races))}
            facts |= {"hardware": recording.hardware, "date": recording.date}
            if recording.live:
                sources.append(Message("A short live run, one seed: {corpus}; {hardware}.", **facts))
            else:
                sources.append(Message("Recorded on {date}: {corpus}; {hardware}.", **facts))
            if (count := len(recording.seeds)) > 1:
                sources.append(Message("Median and range of {count} seeds.", count=count))
        return sources

    def settings(self) -> list[str]:
        """Each race's corpus and flags, or each model's sizes."""
        races = self.recording.races if self.recording else []
        lines = [f"{race['corpus']}: {as_flags(race['settings'])}" for race in races]
        return lines + [f"{model.name}: {as_flags(asdict(model.network.shape))}" for model in self.models]


@dataclass
class Asked:
    value: str  # of the question's one control
    load: Loader
    _recording: Recording | None

    @property
    def recording(self) -> Recording:
        assert self._recording
        return self._recording


@dataclass(frozen=True, eq=False)
class Question:
    """Its control is a text that starts as `example`, or else a choice among `options`."""

    number: int
    title: Message
    method: Message
    show: Callable[[Asked], Evidence]
    example: Label = ""
    options: dict[str, Label] = field(default_factory=dict)
    experiment: Experiment | None = None
    trains: bool = True  # whether the experiment does, and so has seeds

    def evidence(
        self, value: str | None = None, load: Loader = catalog.load, recording: Recording | None = None
    ) -> Evidence:
        """`recording` takes the place of the stored one."""
        if value is None:
            value = next(iter(self.options), str(self.example))
        if self.options and value not in self.options:
            raise TextgenError("Choose one of: {options}.", options=", ".join(self.options))
        if not value.strip() or len(value) > MOST_CHARACTERS:
            raise TextgenError("Type a text of 1 to {limit:,} characters.", limit=MOST_CHARACTERS)
        return self.show(Asked(value, load, recording or (stored(self.number) if self.experiment else None)))
