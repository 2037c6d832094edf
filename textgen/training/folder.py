"""A run on disk: its models, and the state from which it resumes."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from textgen.data.corpus import Corpus
from textgen.messages import TextgenError
from textgen.models.checkpoint import FORMAT, damaged, opened, pack
from textgen.storage import remove_drafts, write_atomically
from textgen.training.learner import Standing
from textgen.training.plan import Plan
from textgen.training.race import Event, Race

FIRST_SAVE, BETWEEN_SAVES = 8.0, 20.0  # seconds
TRAINING_PER_SAVE = 50  # if saving is slow, train this many times as long between saves


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.state_path = path, path / "resume" / "state.safetensors"
        self.error: TextgenError | None = None  # from the latest save

    def model_path(self, cell: str) -> Path:
        return self.path / f"{cell}.safetensors"

    def follow(self, race: Race, choices: dict[str, Any]) -> Iterator[Event]:
        """Run a race, saving it as it goes. A failed save is reported, and training goes on."""
        due = time.monotonic() + FIRST_SAVE
        for event in race.run():
            yield event
            epoch_ended = "epoch" in event.data.get("due", ()) and race.plan.course.epoch_checkpoints
            on_the_way = event.kind == "progress" and event.data["share"] < 1 and time.monotonic() > due
            evaluated = event.kind == "result" and event.cell == list(race.learners)[-1] and race.exact
            if not (epoch_ended or on_the_way or evaluated or event.kind == "trained"):
                continue
            began = time.monotonic()
            try:
                if not evaluated:
                    self._save_state(race, choices)
                for cell in race.learners:
                    race.model(cell).save(self.model_path(cell), race.plan.course.half)
                    if epoch_ended:
                        epoch = race.timetable.step // race.timetable.steps_per_epoch
                        path = self.path / f"epoch-{epoch}" / self.model_path(cell).name
                        race.model(cell, latest=True).save(path, race.plan.course.half)
                self.error = None
            except TextgenError as error:
                self.error = error
                yield Event("unsaved", "", {"message": str(error)})
            due = time.monotonic() + max(BETWEEN_SAVES, TRAINING_PER_SAVE * (time.monotonic() - began))

    def _save_state(self, race: Race, choices: dict[str, Any]) -> None:
        header = {
            "format": FORMAT,
            "choices": choices,
            "plan": asdict(race.plan),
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

    def read_state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        for folder in (self.path, self.state_path.parent):
            remove_drafts(folder)
        with opened(self.state_path) as (file, header):
            header["plan"] = Plan.from_dict(header["plan"])
            return {name: file.get_tensor(name) for name in file.offset_keys()}, header

    def resume(self, state: tuple[dict[str, Tensor], dict[str, Any]], corpus: Corpus, plan: Plan) -> Race:
        tensors, header = state
        if header["fingerprint"] != corpus.fingerprint:
            raise TextgenError(
                "This is not the text that the run began on. Give the same text, or start anew."
            )
        race = Race(corpus, plan)
        try:
            race.earlier = header["earlier"]
            vars(race.timetable).update(header["timetable"])
            for cell, learner in race.learners.items():
                own = {name.partition(":")[2]: t for name, t in tensors.items() if name.startswith(cell)}
                learner.restore(own, Standing(**header["standings"][cell]))
        except (KeyError, TypeError, RuntimeError) as error:
            raise damaged(self.state_path) from error
        return race
