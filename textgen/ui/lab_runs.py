"""A student's own runs as the evidence for a question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from textgen.inference.scoring import perplexity_of
from textgen.lab.question import Homework
from textgen.messages import number
from textgen.service.records import RunRow, RunView
from textgen.training.records import CellView
from textgen.ui import board, controls, markup, pictures, runs_table
from textgen.ui.controls import button
from textgen.ui.markup import Html, amount, join, note, problem, tag
from textgen.ui.terms import LABELS, with_labels
from textgen.ui.words import Words

Times = Mapping[str, Mapping[str, float]]  # microseconds per token, by run and cell


@dataclass(frozen=True)
class Line:
    """One cell of one run."""

    run: RunView
    view: CellView
    name: str
    figure: float | None  # held-out perplexity, or bits per character
    shown: str


def chooser(question: int, homework: Homework, rows: Sequence[RunRow], t: Words) -> Html:
    """The controls that attach runs from the student's table."""
    names = runs_table.names_of(rows, t)
    listed = [(row.id, names[row.id]) for row in rows]
    if homework.shows == "before and after":
        menus = (("before", t("Before")), ("after", t("After")))
        return tag(
            "div.row",
            *(controls.field(label, controls.menu(n, [("", "—"), *listed]), "inline") for n, label in menus),
        )
    ticks = (controls.tick(f"runs.{question}", name, run) for run, name in listed)
    none = note(t("You have no runs yet."))
    return controls.fold(t("Attach runs from your table"), tag("div.row", *ticks) if rows else none)


def progress(runs: Sequence[RunView], t: Words) -> Html:
    """How far the whole experiment has come, while any of it is still going."""
    if not (going := [run for run in runs if run.row.active]):
        return markup.NOTHING
    share = sum(run.share if run.row.active else 1 for run in runs) / len(runs)
    first = min(going, key=lambda run: (run.row.phase == "waiting", run.place))
    done = t("Runs done: {done} of {count}.", done=len(runs) - len(going), count=len(runs))
    stoppable = [run.row.id for run in going if run.can_stop]
    stop = button(t("Stop"), "small", do="stop", given={"ids": stoppable}) if stoppable else ""
    bar = tag("progress", value=f"{share:.3f}")
    return tag("div.row.going", tag("span", done, " ", board.status(first, t)), bar, stop)


def evidence(
    runs: Sequence[RunView], names: Mapping[str, str], homework: Homework, times: Times, t: Words
) -> Html:
    """`names` are those in the chooser, by id."""
    troubles = [
        problem(f"{names[run.row.id]}: " + (t(with_labels(run.error)) if run.error else board.status(run, t)))
        for run in runs
        if not run.row.active
        if run.row.phase != "finished" or any(each.result["diverged"] for each in run.cells.values())
    ]
    if not (runs := [run for run in runs if run.cells]):
        return join(troubles)
    rows = [run.row for run in runs]
    lines = [
        _line(run, view, names[run.row.id], runs_table.in_bits(rows))
        for run in runs
        for view in run.cells.values()
    ]
    caption = "" if any(row.active for row in rows) else " ".join(_caption(lines, rows, homework, t))
    method = (how_trained(run, t, names[run.row.id]) for run in runs)
    plot = markup.plot(
        runs_table.overlay(runs, "seconds" if homework.shows == "before and after" else "tokens", t, names),
        pictures.HEIGHT,
    )
    numbers = _table(lines, rows, homework, times, t)
    return join(
        [*troubles, pictures.laid_out(plot, numbers, caption, _sources(rows, names, t), join(method), t)]
    )


def how_trained(run: RunView, t: Words, name: str = "") -> Html:
    settings = " · ".join(f"{label}: {value}" for label, value in board.settings_of(run, t))
    return join(
        [tag("p", tag("b", name), " ", settings), tag("code.command", run.command) if run.command else ""]
    )


def whose(row: RunRow, t: Words) -> tuple[str, str]:
    """The kind and the label of a source."""
    if row.kind == "shipped":
        return "shipped", t("Shipped models")
    if not row.own:
        return "shipped", t("The host's run")
    return "own", t("Own run") if row.kind == "run" else t("Imported run")


def _sources(rows: Sequence[RunRow], names: Mapping[str, str], t: Words) -> list[Html]:
    grouped: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        grouped.setdefault(whose(row, t), []).append(names[row.id])
    return [pictures.source(*kind, ", ".join(listed)) for kind, listed in grouped.items()]


def _line(run: RunView, view: CellView, name: str, bits: bool) -> Line:
    loss, exact = board.held_out_loss(view.result)
    if view.cell.upper() not in name:
        name = f"{name} · {view.cell.upper()}"
    if loss is None or (bits and not run.row.bits):
        return Line(run, view, name, None, "—")
    figure = run.row.bits.of(loss) if bits and run.row.bits else perplexity_of(loss)
    return Line(run, view, name, figure, "≈ " * (not exact) + (f"{figure:.3f}" if bits else number(figure)))


def _table(lines: Sequence[Line], rows: Sequence[RunRow], homework: Homework, times: Times, t: Words) -> Html:
    header = ["", t("Held-out bits per character") if runs_table.in_bits(rows) else t("Held-out perplexity")]
    if homework.shows == "costs":
        header += [
            t("Recurrent parameters"),
            t("Multiply-adds"),
            t("Microseconds per token"),
            t("Compute seconds"),
        ]
    else:
        header += [t("Parameters"), t("Tokens seen")]
    body = []
    for line in lines:
        sizes, result = line.view.sizes, line.view.result
        more = [amount(sizes.total), amount(result["tokens_seen"])]
        if homework.shows == "costs":
            step = times.get(line.run.row.id, {}).get(line.view.cell)
            more = [amount(sizes.recurrent), amount(sizes.multiply_adds), f"{step:.0f}" if step else "—"]
            more.append(f"{result['compute_seconds']:.1f}")
        body.append([line.name, tag("b.best" if line is _best(lines) else "b", line.shown), *more])
    return pictures.table(header, body)


def _finished(rows: Sequence[RunRow]) -> bool:
    return all(row.phase == "finished" for row in rows)


def _best(lines: Sequence[Line]) -> Line | None:
    """There is none among runs that have not finished, or that were tested on different texts."""
    scored = [line for line in lines if line.figure is not None]
    rows = [line.run.row for line in scored]
    if len(scored) < 2 or len({row.corpus for row in rows}) > 1 or not _finished(rows):
        return None
    return min(scored, key=lambda line: line.figure or 0)


def _caption(lines: Sequence[Line], rows: Sequence[RunRow], homework: Homework, t: Words) -> list[str]:
    if not _finished(rows):
        return [
            t(
                "Not every run finished, so these figures do not compare. "
                "Resume it on the Train tab, or run it again."
            )
        ]
    said = []
    if runs_table.in_bits(rows):
        said.append(t("Their perplexities cannot be compared, so these are held-out bits per character."))
    if len({row.corpus for row in rows}) > 1:
        said.append(t("The corpora differ, and some texts are harder than others."))
    if homework.shows == "before and after" and len(rows) == 2:
        before, after = ({line.view.cell: line for line in lines if line.run.row is row} for row in rows)
        for cell in (cell for cell in before if cell in after):
            if (old := before[cell].figure) and (new := after[cell].figure):
                said.append(
                    t(
                        "The {cell} goes from {before} to {after}: {change:+.1%}.",
                        cell=cell.upper(), before=before[cell].shown, after=after[cell].shown,
                        change=new / old - 1,
                    )
                )  # fmt: skip
    elif best := _best(lines):
        said.append(
            t("The lowest held-out figure is {figure}, for “{name}”.", figure=best.shown, name=best.name)
        )
    for line in lines if homework.shows == "overfitting" else ():
        if (train := line.view.history.get("train")) and (valid := line.view.history.get("valid")):
            said.append(
                t(
                    "{name} ends with a loss of {train:.2f} in training and {valid:.2f} held out. Its lowest "
                    "held-out loss was {lowest:.2f}, and the table is of those weights.",
                    name=line.name, train=train["loss"][-1], valid=valid["loss"][-1],
                    lowest=min(valid["loss"]),
                )
            )  # fmt: skip
    differing = [
        f"{t(LABELS[name])} = {' / '.join(values.values())}"
        for name, values in runs_table.differences(rows, t).items()
    ]
    if differing:
        said.append(t("Settings that differ: {settings}.", settings="; ".join(differing)))
    return said
