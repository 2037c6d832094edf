"""`textgen train`."""

import signal
from pathlib import Path
from typing import Any

from torch import nn
from tqdm import tqdm

from textgen import api
from textgen.cli.output import DownloadBar, note, print_json
from textgen.inference.scoring import perplexity_of
from textgen.models.catalog import checkpoints_in
from textgen.models.cells import cell_name
from textgen.settings import CELLS, resolve
from textgen.training.learner import why_diverged
from textgen.training.race import Race
from textgen.training.records import Event


class Reporter:
    """Turns a race's events into a progress bar and notes on standard error."""

    def __init__(self) -> None:
        self.bar: tqdm[Any] | None = None
        self.losses: dict[str, str] = {}
        self.stopped = False

    def __call__(self, race: Race, event: Event) -> None:
        if self.bar is None:
            self.bar = self.begin(race)
        cell, data = event.cell, event.data
        if event.kind == "progress":
            self.bar.set_postfix_str(
                f"step {data['step']:,}  " + "  ".join(self.losses.values()), refresh=False
            )
            self.bar.update(data["share"] - self.bar.n)
        elif event.kind == "check" or (event.kind == "train" and not race.samples):
            self.losses[cell] = f"{cell} {data['loss']:.3f}"
        elif event.kind == "sample" and race.plan.course.sample_every:
            note(f"{cell} at step {data['step']:,}: {data['text']}")
        elif event.kind == "epoch":
            losses = {"train": data["train"], "valid": data.get("valid"), "test": data.get("test")}
            figures = (
                f"{name} {perplexity_of(loss):.1f}" for name, loss in losses.items() if loss is not None
            )
            note(f"{cell} epoch {data['epoch']}, perplexity: {', '.join(figures)}")
        elif event.kind == "diverged":
            note(f"{cell}: {why_diverged(data['why'], data['step'])}")
        elif event.kind == "unsaved":
            note(data["message"])
        elif event.kind == "trained":
            self.bar.close()
            self.stopped = not race.finished

    def begin(self, race: Race) -> "tqdm[Any]":
        def stop(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait
            race.stop.set()

        signal.signal(signal.SIGINT, stop)
        corpus, course = race.corpus, race.plan.course
        for message in [*corpus.notes, *race.plan.notes()]:
            note(message)
        note(
            f"{corpus.name} ({corpus.encoding}): {len(corpus.train):,} tokens, vocabulary "
            f"{len(corpus.vocabulary):,}; batch {course.batch} x {course.window} on {race.device}"
        )
        for cell, shape in race.plan.shapes.items():
            sizes = race.plan.sizes[cell]
            note(
                f"{cell:<4} {shape.embedding} / {shape.hidden} / {shape.layers}: "
                f"{sizes.recurrent:,} recurrent parameters, {sizes.total:,} in all"
            )
            if not (race.learners[cell].fast or course.plain):
                note(f"{cell} trains on the plain path: no fast one gives its numbers.")
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        return tqdm(
            total=1, desc="held-out loss" if race.samples else "training loss", bar_format=layout, miniters=0
        )


def train(
    corpus: list[str], json: bool, start_from: str | None, cells: str | None, own: list[type[nn.Module]],
    **options: Any,
) -> int:  # fmt: skip
    earlier = api.models_of(start_from or (), own)
    racing: str | list[Any] | None = cells
    if own:  # they race beside the chosen cells, or else beside the usual ones
        usual = [model.cell for model in earlier] or resolve({"recipe": options["recipe"]}).get(
            "cells", CELLS
        )
        if options["resume"] and (stored := checkpoints_in(Path(options["out"]))):
            usual = [path.stem for path in stored]
        names = resolve({"cells": cells}).get("cells", usual)
        racing = [*(name for name in names if name not in map(cell_name, own)), *own]
    reporter, interrupt = Reporter(), signal.getsignal(signal.SIGINT)
    try:
        trained = api.train(
            corpus, cells=racing, start_from=earlier, watch=reporter, progress=DownloadBar(), **options
        )
    finally:
        signal.signal(signal.SIGINT, interrupt)
    if trained.save_error:
        raise trained.save_error
    if json:
        print_json(trained.results)
    else:
        print(trained)
    for result in trained.results:
        if result["diverged"] or not result["kept_step"]:
            kept = (
                f"those of step {result['kept_step']:,}" if result["kept_step"] else "those it started with"
            )
            note(f"{result['cell']}: its saved weights and its figures are {kept}, which were its best.")
    if reporter.stopped:
        note("Stopped and saved. Add --resume to go on.")
    return 0
