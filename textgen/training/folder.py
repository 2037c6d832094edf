"""A run on disk: its models, and the state from which it resumes."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from textgen.data.corpus import Corpus
from textgen.data.tokenizer import Tokenizer
from textgen.data.vocabulary import MARKERS, Vocabulary
from textgen.messages import TextgenError
from textgen.models.checkpoint import FORMAT, class_named, damaged, opened, pack
from textgen.models.own import Cells
from textgen.models.sizes import sizes_of
from textgen.settings import CELLS, Choices, Course, Learning, Shape
from textgen.storage import remove_drafts, write_atomically
from textgen.training.learner import Standing
from textgen.training.plan import Plan
from textgen.training.race import Race
from textgen.training.records import Event

FIRST_SAVE, BETWEEN_SAVES = 8.0, 20.0  # seconds
TRAINING_PER_SAVE = 50  # if saving is slow, train this many times as long between saves


@dataclass
class Saved:
    """What `resume/state.safetensors` holds."""

    choices: dict[str, Any]
    plan: Plan
    like: tuple[Tokenizer, Vocabulary]
    header: dict[str, Any]
    tensors: dict[str, Tensor]


class RunFolder:
    """With `overwrite`, the first save clears away whatever an earlier run left here."""

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        self.path, self.state_path, self.overwrite = path, path / "resume" / "state.safetensors", overwrite
        self.error: TextgenError | None = None  # from the latest save

    def model_path(self, cell: str) -> Path:
        return self.path / f"{cell}.safetensors"

    def follow(self, race: Race, choices: Choices, scoring_seconds: float | None = None) -> Iterator[Event]:
        """Run a race, saving it as it goes. A failed save is reported, and training goes on."""
        due = time.monotonic() + FIRST_SAVE
        for event in race.run(scoring_seconds):
            yield event
            epoch_ended = "epoch" in event.data.get("due", ()) and race.plan.course.epoch_checkpoints
            on_the_way = event.kind == "progress" and event.data["share"] < 1 and time.monotonic() > due
            scored = event.kind == "result" and event.cell == list(race.learners)[-1] and race.exact
            if epoch_ended or on_the_way or scored or event.kind == "trained":
                began = time.monotonic()
                self.save(race, choices, epoch_ended, state=not scored or bool(self.error))
                if self.error:
                    yield Event("unsaved", "", {"message": str(self.error)})
                due = time.monotonic() + max(BETWEEN_SAVES, TRAINING_PER_SAVE * (time.monotonic() - began))

    def save(self, race: Race, choices: Choices, epoch_ended: bool = False, state: bool = True) -> None:
        """An epoch's checkpoints go first: once the state is past that epoch, they cannot be made again."""
        half, epoch = race.plan.course.half, race.timetable.step // race.timetable.steps_per_epoch
        try:
            if self.overwrite:
                self._clear()
            for cell in race.learners if epoch_ended else ():
                race.model(cell, latest=True).save(
                    self.path / f"epoch-{epoch}" / self.model_path(cell).name, half
                )
            if state:
                self._save_state(race, choices)
            for cell in race.learners:
                race.model(cell).save(self.model_path(cell), half)
            self.error = None
        except TextgenError as error:
            self.error = error

    def _clear(self) -> None:
        """Only files named after their cell go. A copy that the user has renamed is theirs."""
        self.overwrite = False
        for path in [
            self.state_path,
            *self.path.glob("*.safetensors"),
            *self.path.glob("epoch-*/*.safetensors"),
        ]:
            ours = path == self.state_path or path.stem in CELLS
            with contextlib.suppress(TextgenError), opened(path) as (_, header):
                ours = ours or header["cell"] == path.stem
            with contextlib.suppress(OSError):
                if ours:
                    path.unlink()
        for folder in self.path.glob("epoch-*"):
            with contextlib.suppress(OSError):  # unless it is empty
                folder.rmdir()

    def _save_state(self, race: Race, choices: Choices) -> None:
        plan = {name: value for name, value in asdict(race.plan).items() if name not in ("sizes", "remarks")}
        header = {
            "format": FORMAT,
            "choices": choices,
            "plan": plan,
            "classes": {cell: learner.network.cell.__name__ for cell, learner in race.learners.items()},
            "fingerprint": race.corpus.fingerprint,
            "tokenizer": asdict(race.corpus.tokenizer),
            "vocabulary": race.corpus.vocabulary.tokens,
            "earlier": race.earlier,
            "timetable": {name: getattr(race.timetable, name) for name in race.timetable.STORED},
            "standings": {cell: vars(learner.standing) for cell, learner in race.learners.items()},
        }
        tensors = {
            f"{cell}:{name}": tensor
            for cell, learner in race.learners.items()
            for name, tensor in learner.tensors().items()
        }
        write_atomically(self.state_path, pack(tensors, header))

    def read_state(self, cells: Cells = ()) -> Saved:
        for folder in (self.path, self.state_path.parent, *self.path.glob("epoch-*")):
            remove_drafts(folder)
        with opened(self.state_path) as (file, header):
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            if header["format"] == 1:
                _upgrade(header, tensors)
            stored, names = header["plan"], header["classes"]
            course, shapes = Course(**stored["course"]), {c: Shape(**s) for c, s in stored["shapes"].items()}
            learning = {cell: Learning(**each) for cell, each in stored["learning"].items()}
            like = Tokenizer(**header["tokenizer"]), Vocabulary(header["vocabulary"][len(MARKERS) :])
        sizes = {
            c: sizes_of(class_named(names[c], cells, self.path), len(like[1]), s) for c, s in shapes.items()
        }
        plan = Plan(
            stored["recipe"], course, shapes, learning, sizes, stored["checks"], stored["check_tokens"]
        )
        return Saved(header["choices"], plan, like, header, tensors)

    def resume(self, saved: Saved, corpus: Corpus, cells: Cells = ()) -> Race:
        race, header = Race(corpus, saved.plan, cells=cells), saved.header
        try:
            race.earlier = header["earlier"]
            vars(race.timetable).update(header["timetable"])
            for cell, learner in race.learners.items():
                own = {n.partition(":")[2]: t for n, t in saved.tensors.items() if n.startswith(f"{cell}:")}
                learner.restore(own, Standing(**header["standings"][cell]))
                if header["format"] == 1 and "valid" in race.samples:
                    # Its checks were of other tokens.
                    learner.standing.best_loss = learner.loss_on(race.samples["valid"], learner.best)
        except (KeyError, TypeError, RuntimeError) as error:
            raise damaged(self.state_path) from error
        return race


def _upgrade(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Version 1 kept each state as one tensor, [layers, parts, batch, hidden], and never shuffled."""
    header["choices"] = {**header["choices"], "running_text": True}
    header["classes"] = {cell: cell.upper() for cell in header["standings"]}
    for cell in header["standings"]:
        header["plan"]["learning"][cell].setdefault("slow_start", 0)
        parts = tensors.pop(f"{cell}:state").float().flatten(0, 1)
        tensors |= {f"{cell}:state{i}": part for i, part in enumerate(parts)}
