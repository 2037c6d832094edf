"""`textgen train`."""

import signal
from typing import Any

from tqdm import tqdm

from textgen import api
from textgen.cli.output import DownloadBar, note, print_json, print_table
from textgen.inference.scoring import perplexity_of
from textgen.models.network import count_parameters
from textgen.training.learner import why_diverged
from textgen.training.race import Event, Race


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
            figures = (f"{name} {perplexity_of(data[name]):.1f}" for name in ("train", *race.corpus.held_out))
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
            recurrent, total = count_parameters(cell, len(corpus.vocabulary), shape)
            note(
                f"{cell:<4} {shape.embedding} / {shape.hidden} / {shape.layers}: "
                f"{recurrent:,} recurrent parameters, {total:,} in all"
            )
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        return tqdm(total=1, desc="held-out loss" if race.samples else "training loss", bar_format=layout)


def train(corpus: list[str], json: bool, start_from: str | None, **options: Any) -> int:
    reporter, interrupt = Reporter(), signal.getsignal(signal.SIGINT)
    try:
        trained = api.train(
            corpus, start_from=start_from or (), watch=reporter, progress=DownloadBar(), **options
        )
    finally:
        signal.signal(signal.SIGINT, interrupt)
    if trained.save_error:
        raise trained.save_error
    if json:
        print_json(trained.results)
    else:
        columns = [
            "cell",
            "steps",
            "tokens_seen",
            "seconds",
            "valid_loss",
            "valid_perplexity",
            "test_perplexity",
        ]
        print_table(trained.results, [*columns, "path"])
    if reporter.stopped:
        note("Stopped and saved. Add --resume to go on.")
    return 0
