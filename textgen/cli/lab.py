"""`textgen lab`."""

import re
from collections.abc import Sequence

from tqdm import tqdm

from textgen.cli.output import note, print_table
from textgen.data.tokenizer import CJK
from textgen.lab import question
from textgen.lab.examples import example
from textgen.lab.question import Asked, Evidence, Grid, Label
from textgen.lab.recording import SHORT, Experiment, Recording, record, store, stored
from textgen.messages import TextgenError, harmless
from textgen.messages import number as figure
from textgen.models.catalog import load

WIDEST_COLUMN = 100  # characters: a table of longer texts is printed a text at a time


def lab(number: str, text: str | None, again: bool, models: str | None = None, **options: bool) -> None:
    """`number` may also name one of a question's recordings, such as 9-costs."""
    asked = question(number.partition("-")[0])
    live = any(part.reads for part in asked.parts.values())
    if not live and (text is not None or models):
        raise TextgenError("Question {number} takes no text.", number=number)
    chosen = [each for each in asked.experiments if number in (each.name, str(asked.number))]
    if not chosen and (again or options["record"] or "-" in number):
        raise TextgenError("There is no recording {name!r:.20}.", name=number)
    short = {each: _run(each, SHORT) for each in chosen if again}
    for experiment in chosen if options["record"] else ():
        note(f"Wrote {store(experiment, _run(experiment, 1))}")

    name = models or _set_for(text or "")
    loaded = load(name) if live else []
    print(f"{asked.number}. {asked.title}")
    for part in asked.parts.values():
        typed = example(part.reads or "", name) or example(part.reads or "", "ag-news")
        given = Asked(typed if text is None else text, loaded, recording=lambda e: short.get(e) or stored(e))
        evidence = part.evidence(given)
        print(f"\n[{part.title}] {part.method}\n")
        _print(evidence)


def _set_for(text: str) -> str:
    """The verse models for a text that is mostly Chinese."""
    chinese = len(re.findall(f"[{CJK}]", text))
    return "tang-poems" if chinese > len(re.findall("[A-Za-z]+", text)) else "ag-news"


def _run(experiment: Experiment, scale: float) -> Recording:
    with tqdm(total=1, bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}") as bar:

        def watch(race: int, share: float) -> None:
            bar.set_description_str(f"race {race}", refresh=False)
            bar.update(share - bar.n)

        return record(experiment, scale, watch)


def _print(evidence: Evidence) -> None:
    if isinstance(grid := evidence.picture, Grid):
        rows = zip(grid.rows, grid.numbers, strict=True)
        _print_rows(["", *grid.columns], [[name, *map(figure, numbers)] for name, numbers in rows])
    _print_rows(evidence.header, evidence.rows)
    print(harmless(" ".join(map(str, evidence.caption))))
    for recording in evidence.recordings:
        print(
            "A short live run, with one seed:" if recording.live else "Recorded:",
            recording.source(),
            recording.hardware,
        )
    for line in evidence.settings():
        print(f"  {harmless(line)}")


def _print_rows(header: Sequence[Label], rows: Sequence[Sequence[Label]]) -> None:
    table = [
        {str(h): " ".join(str(cell).split()) for h, cell in zip(header, row, strict=True)} for row in rows
    ]
    if max(len(cell) for row in table for cell in row.values()) > WIDEST_COLUMN:
        print(*(harmless(f"{name}: {cell}\n") for row in table for name, cell in row.items()), sep="\n")
    else:
        print_table(table)
