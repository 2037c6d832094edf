"""What the page and the service say to each other. All of it is plain data."""

from dataclasses import dataclass, field
from typing import Any, Literal

from textgen.data.corpus import Summary
from textgen.messages import Message
from textgen.models.sizes import Sizes
from textgen.plots import BitsPerChar
from textgen.settings import Choices, Reading
from textgen.training.plan import Plan
from textgen.training.records import CellView, Result

Phase = Literal[
    "waiting", "downloading", "reading", "training", "scoring", "stopping", "stopped", "finished", "failed"
]  # fmt: skip


@dataclass(frozen=True)
class RunRequest:
    """What a browser asks to train. Nothing in it is a path."""

    corpus: str  # a named corpus, an upload's id, or `corpora.PASTED`
    text: str = ""  # the pasted text
    choices: Choices = field(default_factory=dict)
    start_from: str = ""  # models to train further
    valid: str = ""  # this and the next two are uploads' ids
    test: str = ""
    vocab_file: str = ""

    def files(self) -> dict[str, str]:
        """The further uploads that it names, by what each is for."""
        named = {"valid": self.valid, "test": self.test, "vocab_file": self.vocab_file}
        return {role: upload for role, upload in named.items() if upload}

    def uses(self, item_id: str) -> bool:
        return item_id in (self.corpus, self.start_from.partition("/")[0], *self.files().values())


@dataclass(frozen=True)
class Preview:
    """What Start would do. If it would be refused, the fields are filled as far as they got."""

    summary: Summary | None = None
    reading: Reading | None = None
    plan: Plan | None = None
    notes: list[Message] = field(default_factory=list)
    refusal: Message | None = None
    columns: list[str] = field(default_factory=list)  # of a table whose text column must be chosen
    seconds: float = 0.0  # for the whole run, roughly
    turn: float | None = None  # set if the visitor's turn would end first
    wait: float = 0.0  # in the queue
    to_download: bool = False


@dataclass(frozen=True)
class CellFigures:
    settings: dict[str, Any]  # the values really used, by setting name
    sizes: Sizes
    result: Result


@dataclass(frozen=True)
class RunRow:
    """A line in the table of runs."""

    id: str
    kind: Literal["run", "import", "shipped"]
    name: str
    corpus: str
    created: float
    own: bool
    published: bool
    phase: Phase
    active: bool  # it is waiting or going
    cells: dict[str, CellFigures]
    tokens_key: str  # two runs' perplexities compare only if their keys are equal
    bits: BitsPerChar | None


@dataclass(frozen=True)
class Download:
    name: str
    url: str  # relative to the page


@dataclass(frozen=True)
class RunView:
    """Everything about one run at one moment."""

    row: RunRow
    cells: dict[str, CellView]
    baselines: dict[str, float] = field(default_factory=dict)
    notes: list[Message] = field(default_factory=list)
    error: Message | None = None
    place: int = 0  # jobs ahead of it
    wait: float = 0.0
    step: int = 0
    epoch: float = 0.0
    share: float = 0.0  # of the budget
    seconds: float = 0.0
    left: float | None = None
    downloaded: int = 0  # bytes of its corpus
    capped: bool = False  # it was stopped because its turn ended
    sharing: int = 1  # the visitors who asked for this very run
    request: RunRequest | None = None  # only its owner sees it
    command: str = ""
    downloads: list[Download] = field(default_factory=list)
    can_stop: bool = False
    can_resume: bool = False
    can_use: bool = False
    can_score_test: bool = False


@dataclass(frozen=True)
class Upload:
    id: str
    name: str
    needed_by: list[str]  # the names of unfinished runs


@dataclass(frozen=True)
class JobRow:
    """A job as the host sees it: never its text."""

    id: str
    description: Message
    running: bool
    seconds: float  # left, roughly


@dataclass(frozen=True)
class Waiting:
    """How a long piece of work stands."""

    ahead: int  # others that it takes turns with
    share: float
