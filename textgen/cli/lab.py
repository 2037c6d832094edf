"""`textgen lab`."""

from tqdm import tqdm

from textgen.cli.output import harmless, note, print_table
from textgen.lab import question
from textgen.lab.recording import SEEDS, SHORT, record, store
from textgen.messages import TextgenError


def lab(number: str, text: str | None, again: bool, **options: bool) -> None:
    asked, recording = question(number), None
    if text is not None and asked.options:
        raise TextgenError("Question {number} takes no text.", number=number)
    if again or options["record"]:
        if not asked.experiment:
            raise TextgenError("Question {number} always runs live: it has no recording.", number=number)
        with tqdm(total=1, bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}") as bar:

            def watch(race: int, share: float) -> None:
                bar.set_description_str(f"race {race}", refresh=False)
                bar.update(share - bar.n)

            seeds = SEEDS if asked.trains and not again else 1
            recording = record(asked.experiment, seeds, SHORT if again else 1, watch=watch)
        if not again:
            note(f"Wrote {store(asked.number, recording)}")

    print(f"{asked.number}. {asked.title}\n\n{asked.method}")
    shown: list[object] = []
    values: list[str | None] = [*asked.options] or [text]
    for value in values:
        evidence = asked.evidence(value, recording=recording)
        cells = ([" ".join(str(cell).split()) for cell in row] for row in evidence.rows)
        rows = [dict(zip(map(str, evidence.header), row, strict=True)) for row in cells]
        caption = " ".join(map(str, evidence.caption + evidence.sources()))
        if rows not in shown:  # some controls change only the picture
            print(f"\n[{asked.options[value]}]" if value in asked.options and not evidence.command else "")
            print_table(rows)
        for line in (caption, evidence.command):
            if line and line not in shown:
                print(harmless(line))
        shown += [rows, caption]
