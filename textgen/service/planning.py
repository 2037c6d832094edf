"""What a request would do and cost, and whether a visitor may have it, before anything is stored."""

from dataclasses import dataclass, field, replace

from textgen.data.corpus import Corpus
from textgen.data.named import NAMED, at_hand
from textgen.data.tables import AmbiguousColumn
from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model
from textgen.service import limits, quota
from textgen.service.corpora import Corpora
from textgen.service.identity import HOST
from textgen.service.library import Library
from textgen.service.records import Preview, RunRequest
from textgen.settings import resolve
from textgen.training.job import Reader, prepare
from textgen.training.plan import DEFAULT_SECONDS, Plan, too_large

SCORING_SHARE = 0.2  # the final scoring may take this share of the time spent on training
LEAST_SCORING = 2.0  # seconds
SETTING_UP = 1.5  # seconds for building the networks and saving them
COPIES_TO_RESUME = 5  # the models, and four times as much for the optimiser and the best weights


def with_scoring(seconds: float) -> float:
    """How long so much training keeps others waiting. Scoring takes between none and all of its share."""
    return seconds * (1 + SCORING_SHARE / 2) + SETTING_UP


def must_download(request: RunRequest) -> bool:
    return request.corpus in NAMED and not at_hand(request.corpus)


@dataclass(frozen=True)
class Prepared:
    corpus: Corpus
    plan: Plan
    earlier: list[Model] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        course = self.plan.course
        return self.plan.estimated_seconds(self.corpus) if course.steps or course.epochs else course.seconds


class Planner:
    def __init__(self, library: Library, corpora: Corpora) -> None:
        self.library, self.corpora = library, corpora

    def prepare(self, owner: str, request: RunRequest, read: Reader) -> Prepared:
        earlier = self.library.models(owner, request.start_from) if request.start_from else []
        corpus, plan = prepare(read, request.choices, earlier, self.library.own_cells)
        return Prepared(corpus, plan, earlier)

    def admit(self, owner: str, request: RunRequest) -> float:
        """Refuse a request now, if it is to be refused. Returns about how long it would train."""
        read = self.corpora.reader(owner, request)
        if must_download(request):  # it is checked in full at its turn
            return resolve(request.choices).get("seconds") or DEFAULT_SECONDS
        prepared = self.prepare(owner, request, read)
        check_allowed(owner, prepared)
        return prepared.seconds

    def preview(self, owner: str, request: RunRequest) -> Preview:
        found = Preview(to_download=must_download(request))

        def read(*arguments: object, **options: object) -> Corpus:
            """The corpus is worth showing even if the plan is then refused."""
            nonlocal found
            corpus = self.corpora.reader(owner, request)(*arguments, **options)
            found = replace(found, summary=corpus.summary(), reading=corpus.reading, notes=corpus.notes)
            return corpus

        try:
            if found.to_download:
                self.admit(owner, request)
                return found
            prepared = self.prepare(owner, request, read)
            notes: list[Message] = [*found.notes, *prepared.plan.notes()]
            found = replace(found, plan=prepared.plan, notes=notes, seconds=prepared.seconds)
            check_allowed(owner, prepared)
        except TextgenError as error:
            columns = list(error.columns) if isinstance(error, AmbiguousColumn) else []
            return replace(found, refusal=error.message, columns=columns)
        return found


def check_allowed(owner: str, prepared: Prepared) -> None:
    """A visitor's run must fit in memory, and what one turn writes must fit in their share of the disk."""
    if owner == HOST:
        return
    corpus, plan, course = prepared.corpus, prepared.plan, prepared.plan.course
    if (needed := plan.estimated_bytes(len(corpus.vocabulary))) > limits.RUN_GB * 1e9:
        raise too_large(needed, limits.RUN_GB * 1e9)
    epochs = 0.0
    if course.epoch_checkpoints:
        epochs = course.epochs or course.steps * course.batch * course.window / len(corpus.train)
        if not epochs:
            raise TextgenError("To keep a checkpoint of each epoch, give a budget in epochs.")
        epochs *= min(1, limits.ALONE_SECONDS / max(1, prepared.seconds))
    weights = 4 * sum(sizes.total for sizes in plan.sizes.values())
    quota.check_fits(owner, weights * (COPIES_TO_RESUME + epochs))
