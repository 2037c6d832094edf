"""The table of runs, and the curves of those that are ticked, laid over one another."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from textgen import plots
from textgen.inference.scoring import perplexity_of
from textgen.messages import number
from textgen.service.records import CellFigures, JobRow, RunRow, RunView
from textgen.service.sheets import as_csv
from textgen.ui import board, controls, markup, sets, train_form
from textgen.ui.controls import button
from textgen.ui.markup import Html, amount, cell_name, join, note, tag
from textgen.ui.terms import LABELS, explained
from textgen.ui.wiring import Entry
from textgen.ui.words import Words

MOST_TICKED = len(plots.DASHES)


def names_of(rows: Sequence[RunRow], t: Words) -> dict[str, str]:
    """Each run's name by its id, numbered from the oldest where two are alike."""
    seen, names = Counter[str](), {}
    for row in sorted({row.id: row for row in rows}.values(), key=lambda row: row.created):
        seen[title := sets.row_title(row, t)] += 1
        names[row.id] = title if seen[title] == 1 else f"{title} ({seen[title]})"
    return names


def alike(rows: Sequence[RunRow]) -> bool:
    """Perplexities compare only over the same tokens."""
    return len({row.tokens_key for row in rows if row.cells}) <= 1


def in_bits(rows: Sequence[RunRow]) -> bool:
    return not alike(rows) and all(row.bits for row in rows)


def differences(rows: Sequence[RunRow], t: Words) -> dict[str, dict[str, str]]:
    """The settings that differ between the rows: by name, and then by run."""
    rows = [row for row in rows if row.cells]
    used = {row.id: train_form.merged({c: each.settings for c, each in row.cells.items()}) for row in rows}
    found = {}
    for name in ("recipe", "seconds", *train_form.TAUGHT, *train_form.FURTHER, *train_form.READING):
        shown = {run: train_form.in_words(name, each.get(name), t) for run, each in used.items()}
        if len({shown[run] for run, each in used.items() if each.get(name) is not None}) > 1:
            found[name] = shown
    return found


def table(rows: Sequence[RunRow], compared: Sequence[RunRow], t: Words, is_host: bool = False) -> Html:
    """The best figure of each cell among the `compared` rows is marked."""
    bits, differing = in_bits(compared), differences(compared if len(compared) > 1 else rows, t)
    cells = list(dict.fromkeys(cell for row in rows for cell in row.cells))
    header = ["", t("Name"), t("Corpus"), *_figure_header(cells, differing, t), ""]
    lines = []
    for row in rows:
        name: object = sets.row_title(row, t)
        if row.own:
            name = controls.line(f"name.{row.id}", data_do="rename", aria_label=t("Name"), maxlength=80)
        ticked = controls.tick("ticked", "", row.id, aria_label=t("Compare")) if row.cells else ""
        figures = _figures(row, compared, cells, differing, bits, t)
        # On a phone each row is a card, in which a value needs its own heading.
        pairs = zip(header[2:-1], [row.corpus, *figures], strict=True)
        values = (join([tag("span.heading", heading), tag("span", value)]) for heading, value in pairs)
        lines.append([ticked, name, *values, _buttons(row, t, is_host)])
    return markup.table(header, lines, (row.id for row in rows))


def _figure_header(cells: Sequence[str], differing: dict[str, dict[str, str]], t: Words) -> list[object]:
    labels = (t(LABELS[name]).split(" (")[0].split("（")[0] for name in differing)
    return [*map(cell_name, cells), t("Tokens seen"), *labels]


def _figures(
    row: RunRow, compared: Sequence[RunRow], cells: Sequence[str], differing: dict[str, dict[str, str]],
    bits: bool, t: Words,
) -> Iterator[object]:  # fmt: skip
    def value(of: RunRow, each: CellFigures) -> float | None:
        loss = board.held_out_loss(each.result)[0]
        if loss is None or (bits and not of.bits):
            return None
        return of.bits.of(loss) if bits and of.bits else perplexity_of(loss)

    ranked = alike(compared) or (bits and len({each.corpus for each in compared}) == 1)
    for cell in cells:
        if not (each := row.cells.get(cell)):
            yield ""
            continue
        rivals = [v for other in compared if cell in other.cells and (v := value(other, other.cells[cell]))]
        text, mine = "—", value(row, each)
        if mine is not None:
            text = "≈ " * (not board.held_out_loss(each.result)[1]) + (
                f"{mine:.3f}" if bits else number(mine)
            )
        best = row in compared and len(rivals) > 1 and mine == min(rivals) and ranked
        size = amount(each.sizes.total) + f", {t('diverged')}" * bool(each.result["diverged"])
        yield join(
            [tag("b.best" if best else "b" if row in compared else "small", text), tag("small", f" ({size})")]
        )
    yield amount(max((each.result["tokens_seen"] for each in row.cells.values()), default=0))
    used = train_form.merged({cell: each.settings for cell, each in row.cells.items()})
    for name in differing:
        yield _briefly(name, used.get(name), t)


def _briefly(name: str, value: object, t: Words) -> str:
    """Values by cell stand in the cells' order."""
    values = value.values() if isinstance(value, dict) else [value]
    return " / ".join(train_form.in_words(name, each, t) for each in values)


def _buttons(row: RunRow, t: Words, is_host: bool) -> Html:
    given = {"id": row.id}
    buttons = [button(t("Show"), "small", set={"run": row.id, "mode": "race"})]
    if row.own and row.active:
        buttons.append(button(t("Stop"), "small", do="stop", given=given))
    elif row.own:
        sure = t("Delete “{name}” for good?", name=row.name)
        buttons.append(button(t("Delete"), "small", do="delete", given=given, confirm=sure))
    if row.own and is_host:
        buttons.append(board.publish_button(row, t))
    return tag("div.chips", *buttons)


def legend(compared: Sequence[RunRow], t: Words) -> Html:
    """What the figures are, and whether they can be compared."""
    if in_bits(compared):
        what = t("Their perplexities cannot be compared, so these are held-out bits per character.")
        remarks = [tag("b", explained("bits", what, t))]
    else:
        remarks = [explained("held-out", t("Held-out perplexity; lower is better."), t)]
    if not (alike(compared) or in_bits(compared)):
        remarks = [
            tag(
                "b",
                t("These held-out perplexities cannot be compared, and not every run has a figure in bits."),
            )
        ]
    remarks.append(join([t("In brackets: parameters.")]))
    if len({row.corpus for row in compared}) > 1:
        remarks.append(tag("b", t("The corpora differ, and some texts are harder than others.")))
    return note(*(join([each, " "]) for each in remarks))


def overlay(
    runs: Sequence[RunView], x: plots.Axis, t: Words, names: Mapping[str, str] | None = None
) -> plots.Figure:
    rows = [run.row for run in runs]
    names = names or names_of(rows, t)
    return plots.losses([board.curves_of(run, t, names[run.row.id]) for run in runs], x, in_bits(rows), t)


def curves_csv(runs: Sequence[RunView], t: Words) -> str:
    names = names_of([run.row for run in runs], t)
    rows = []
    for run in runs:
        for cell, each in run.cells.items():
            for name in ("train", "valid"):
                curve = each.history.get(name, {})
                for point in zip(
                    *(curve.get(c, ()) for c in ("step", "tokens", "seconds", "loss")), strict=False
                ):
                    bits = run.row.bits.of(point[-1]) if run.row.bits and name == "valid" else ""
                    rows.append([names[run.row.id], cell, name, *point, bits])
    header = ["run", "cell", "curve", "step", "tokens", "seconds", "loss", "bits_per_char"]
    return b"".join(as_csv(header, rows)).decode()


def entry(runs: Sequence[RunView], t: Words) -> Entry:
    """A comparison, for the report."""
    rows = [run.row for run in runs]
    names, differing = names_of(rows, t), differences(rows, t)
    cells = list(dict.fromkeys(cell for row in rows for cell in row.cells))
    lines = (
        [names[row.id], row.corpus, *_figures(row, rows, cells, differing, in_bits(rows), t)] for row in rows
    )
    figures = markup.table([t("Name"), t("Corpus"), *_figure_header(cells, differing, t)], lines)
    commands = (tag("code.command", run.command) for run in runs)
    html = join([markup.plot(overlay(runs, "tokens", t), 380), figures, legend(rows, t), *commands])
    shared = [
        pair for pair in board.settings_of(runs[0], t) if all(pair in board.settings_of(r, t) for r in runs)
    ]
    return Entry(kind="run", title=" / ".join(names[row.id] for row in rows), html=html, settings=shared)


def jobs(queue: Sequence[JobRow], t: Words) -> Html:
    """The host sees what each job is and how long it takes, but not its text."""
    rows = (
        [
            place,
            t(job.description),
            markup.duration(job.seconds, t),
            button(t("Stop"), "small", do="stop_job", given={"id": job.id}),
        ]
        for place, job in enumerate(queue, 1)
    )
    listed = markup.table(["", t("Jobs in the queue"), "", ""], rows, (job.id for job in queue))
    return tag("div.jobs", listed) if queue else markup.NOTHING
