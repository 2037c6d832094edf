"""Draw one run as it stands: its status, its curves, a card for each cell, and its details."""

from textgen import plots
from textgen.inference.scoring import perplexity_of
from textgen.messages import number
from textgen.service.records import RunRow, RunView
from textgen.settings import BUDGETS
from textgen.training.learner import why_diverged
from textgen.training.records import CellView, Result
from textgen.ui import controls, markup, sets, train_form
from textgen.ui.controls import button
from textgen.ui.markup import Html, amount, cell_name, duration, join, note, problem, tag, tint
from textgen.ui.terms import LABELS, explained, with_labels
from textgen.ui.wiring import Entry
from textgen.ui.words import Words


def curves_of(run: RunView, t: Words, name: str = "") -> plots.Curves:
    histories = {cell: each.history for cell, each in run.cells.items()}
    return plots.Curves(name or sets.row_title(run.row, t), histories, run.baselines, run.row.bits)


def held_out_loss(result: Result) -> tuple[float | None, bool]:
    """The best figure that there is, and whether it is of all the held-out text."""
    if (loss := result["valid_loss"]) is None:
        return result["valid_estimate"], False
    return loss, result.get("valid_tokens") == result.get("valid_size")


def status(run: RunView, t: Words) -> str:
    if run.row.active:
        return _progress(run, t)
    if not run.cells:
        return t("Stopped before it began.")
    if run.row.kind != "run":
        return t("Imported models.") if run.row.kind == "import" else t("Shipped models.")
    tokens = max(each.result["tokens_seen"] for each in run.cells.values())
    facts = {"tokens": tokens, "time": duration(run.seconds, t)}
    if diverged := ", ".join(cell.upper() for cell, each in run.cells.items() if each.result["diverged"]):
        return t(
            "{cells} diverged. The run ended after {tokens:,} tokens in {time}.", cells=diverged, **facts
        )
    if run.row.phase == "finished":
        return t("Finished: {tokens:,} tokens in {time}.", **facts)
    stopped = t("Stopped after {tokens:,} tokens. The best weights are kept.", **facts)
    return stopped + (" " + t("Its turn was over, since others were waiting.") if run.capped else "")


def _progress(run: RunView, t: Words) -> str:
    match run.row.phase:
        case "waiting":
            wait = duration(run.wait, t)
            return t("Number {place} in the queue: about {wait} to wait.", place=max(1, run.place), wait=wait)
        case "downloading":
            return t("Downloading the corpus: {size:.1f} MB…", size=run.downloaded / 1e6)
        case "reading":
            return t("Reading the corpus…")
        case "scoring":
            return t("The models are ready. Scoring the held-out text…")
        case "stopping":
            return t("Stopping…")
    left = "…" if run.left is None else duration(run.left, t)
    return t("Step {step:,}, epoch {epoch:.1f}: {left} left.", step=run.step, epoch=run.epoch, left=left)


def headline(run: RunView, t: Words, is_host: bool) -> Html:
    """The run's name and state, and what can be done with it."""
    row, given = run.row, {"id": run.row.id}
    buttons = []
    if run.can_stop:
        buttons.append(
            button(t("Cancel") if row.phase == "waiting" else t("Stop"), id="stop", do="stop", given=given)
        )
    if row.own and is_host:
        buttons.append(publish_button(row, t))
    if run.can_resume:
        buttons.append(button(t("Resume"), "small", id="resume", do="resume", given=given))
    if run.request and not row.active:
        buttons.append(button(t("Again, with a change"), "small", id="again", do="again", given=given))
    if run.can_use:
        buttons.append(button(t("Use these models"), "small chosen", id="use", do="use", given=given))
    if run.cells and not row.active:
        buttons.append(button(t("Add to report"), "small", do="report", given={"ids": [row.id]}))
    state = problem(t(with_labels(run.error))) if run.error else tag("span", status(run, t))
    whose = tag("small", t("The host's run")) if row.published and not row.own else ""
    bar = tag("progress", value=f"{run.share:.3f}") if row.phase == "training" else ""
    return tag(
        "div.row.status",
        tag("b", sets.row_title(row, t)),
        whose,
        state,
        bar,
        tag("div.chips.right", *buttons),
    )


def publish_button(row: RunRow, t: Words) -> Html:
    given = {"id": row.id, "published": not row.published}
    return button(t("Withdraw") if row.published else t("Publish"), "small", do="publish", given=given)


def cards(run: RunView, t: Words) -> Html:
    return tag("div.cards", *(_card(each, t) for each in run.cells.values()))


def _card(view: CellView, t: Words) -> Html:
    history, result = view.history, view.result
    loss, exact = held_out_loss(result)
    figure: list[object] = []
    if loss is not None:
        checked = history["valid"]["step"][-1] if "valid" in history else result["steps"]
        # On a busy machine the last check may be long past.
        words = (
            t("held-out, at step {step:,}", step=checked)
            if 2 * checked < result["steps"]
            else t("held-out perplexity")
        )
        label = explained("held-out", words, t)
        figure = [tag("small", label, " "), tag("b", "≈ " * (not exact) + number(perplexity_of(loss)))]
    sample = history["samples"]["text"][-1] if "samples" in history else ""
    body: object = "\n".join(line for line in sample.splitlines() if line.strip())  # the card is short
    body = body or note(t("What it writes as it learns will appear here."))
    if result["diverged"]:
        step = history.get("diverged", {}).get("step", [result["steps"]])[0]
        kept = (
            t("Its figures are of the weights kept from step {step:,}.", step=result["kept_step"])
            if result["kept_step"]
            else t("Its figures are of the untrained weights.")
        )
        body = problem(t(why_diverged(result["diverged"], step)) + " " + kept)
    size = tag("small", explained("parameters", t("{total} parameters", total=amount(view.sizes.total)), t))
    head = tag("header", tag("span", cell_name(view.cell), " ", size), tag("span", *figure))
    return tag("article.card", head, tag("div.text", body), style=tint(view.cell), data_cell=view.cell)


def notes(run: RunView, t: Words) -> Html:
    remarks: list[object] = list(map(t, run.notes))
    results = [each.result for each in run.cells.values()]
    if cut := [each for each in results if each["valid_loss"] is not None and not held_out_loss(each)[1]]:
        scored, size = cut[0]["valid_tokens"], cut[0]["valid_size"]
        remarks.append(
            t(
                "To save time, {scored:,} of the {size:,} held-out tokens were scored.",
                scored=scored,
                size=size,
            )
        )
    if any("valid" in each.history for each in run.cells.values()):
        remarks.append(t("The curves and ≈ use a sample of the held-out text."))
    if any(each.sampled for each in run.cells.values()):
        remarks.append(t("The training loss is an estimate from part of the softmax."))
    if run.baselines:
        remarks.append(explained("baseline", t("Dashed lines: n-gram models."), t))
    if run.sharing > 1:
        remarks.append(t("{count} visitors asked for this very run, and share it.", count=run.sharing))
    return note(*(join([each, " "]) for each in remarks))


def settings_of(run: RunView, t: Words) -> list[tuple[str, str]]:
    """The values that were really used, by their labels."""
    used = train_form.merged({cell: each.settings for cell, each in run.row.cells.items()})
    names = ["recipe", *train_form.TAUGHT, "seconds", *train_form.FURTHER, *train_form.READING]
    unused = [name for name in (*BUDGETS, "column", "encoding") if not used.get(name)]
    shown = (name for name in names if used.get(name) is not None and name not in unused)
    return [
        (t("Corpus"), run.row.corpus),
        *((t(LABELS[n]), train_form.in_words(n, used[n], t)) for n in shown),
    ]


def results_table(run: RunView, t: Words) -> Html:
    def shown(loss: float | None, exact: bool = True) -> str:
        return "—" if loss is None else "≈ " * (not exact) + number(perplexity_of(loss))

    rows = [
        [
            cell_name(cell), f"{each.sizes.total:,}", f"{each.sizes.recurrent:,}",
            f"{each.result['tokens_seen']:,}",
            shown(*held_out_loss(each.result)), shown(each.result["test_loss"]),
            t("diverged") if each.result["diverged"] else "",
        ]
        for cell, each in run.cells.items()
    ]  # fmt: skip
    header = [
        "",
        t("Parameters"),
        t("Recurrent"),
        t("Tokens seen"),
        t("Held-out perplexity"),
        t("Test perplexity"),
        "",
    ]
    return markup.table(header, rows)


def details(run: RunView, t: Words) -> Html:
    settings = tag("dl.settings", *(tag("div", tag("dt", a), tag("dd", b)) for a, b in settings_of(run, t)))
    command = join([note(t("The command that repeats it:")), tag("code.command", run.command)])
    test = button(
        t("Score the test text"), "small", id="score-test", do="score_test", given={"id": run.row.id}
    )
    whole = t("The whole run, as one file")
    links = [controls.download(whole, each.url, f"{run.row.name}.zip") for each in run.downloads[:1]]
    links += [controls.download(each.name, each.url, each.name) for each in run.downloads[1:]]
    return tag(
        "div.stack",
        tag("div.chips", *links),
        tag("div.row", results_table(run, t), test if run.can_score_test else ""),
        settings,
        command if run.command else "",
        markup.plot(plots.gradients(curves_of(run, t), t)),
        _epochs(run, t),
    )


def _epochs(run: RunView, t: Words) -> Html:
    rows = []
    for cell, each in run.cells.items():
        curve = each.history.get("epochs", {})
        for i, epoch in enumerate(curve.get("epoch", ())):
            figures = (
                number(perplexity_of(curve[n][i])) if n in curve else "—" for n in ("train", "valid", "test")
            )
            rows.append([cell_name(cell), epoch, *figures])
    header = ["", t("Epoch"), t("Training perplexity"), t("Held-out perplexity"), t("Test perplexity")]
    return markup.table(header, rows) if rows else markup.NOTHING


def entry(run: RunView, t: Words) -> Entry:
    plot = markup.plot(plots.losses([curves_of(run, t)], say=t), 380)
    html = join(
        [
            tag("p", status(run, t)),
            plot,
            results_table(run, t),
            notes(run, t),
            tag("code.command", run.command),
        ]
    )
    return Entry(kind="run", title=sets.row_title(run.row, t), html=html, settings=settings_of(run, t))


def empty_card(cell: str, t: Words) -> Html:
    hint = note(t("What it writes as it learns will appear here."))
    return tag("article.card", tag("header", cell_name(cell)), hint, style=tint(cell))
