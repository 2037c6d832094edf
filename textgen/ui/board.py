"""Draw a run as it stands: its status line, its curves and a card for each cell."""

from dataclasses import dataclass
from typing import Any

from textgen.data.tokenizer import visible
from textgen.inference.scoring import perplexity_of
from textgen.messages import number
from textgen.models.network import count_parameters
from textgen.service.queue import Job
from textgen.service.shelf import Item
from textgen.service.studio import Studio
from textgen.training.learner import why_diverged
from textgen.ui import markup
from textgen.ui.markup import Html, cell_name, duration, tag
from textgen.ui.words import Words


@dataclass
class Lane:
    history: dict[str, dict[str, list[Any]]]
    result: dict[str, Any]
    parameters: tuple[int, int]
    sampled: bool  # its training loss comes from part of the softmax


def lanes(studio: Studio, item: Item) -> dict[str, Lane]:
    """From the race while it runs, and afterwards from the models' own records."""
    job = studio.runs.get(item.id)
    if job and (race := job.race):
        size = len(race.corpus.vocabulary)
        return {
            cell: Lane(
                each.history(),
                race.result(cell),
                count_parameters(cell, size, each.network.shape),
                bool(each.shortlist),
            )
            for cell, each in race.learners.items()
        }
    return {
        m.cell: Lane(
            m.record["history"],
            m.record["results"],
            count_parameters(m.cell, len(m.vocabulary), m.network.shape),
            bool(m.record["settings"]["negatives"]),
        )
        for m in (studio.library.of(item) if item.kind == "run" else [])
    }


def cards(by_cell: dict[str, Lane], t: Words) -> Html:
    drawn = []
    for cell, lane in by_cell.items():
        history, figure = lane.history, ""
        if lane.result["valid_perplexity"]:
            figure = t("held-out perplexity {value}", value=number(lane.result["valid_perplexity"]))
        elif lane.result["valid_estimate"] is not None:
            figure = t(
                "held-out perplexity {value}",
                value="≈ " + number(perplexity_of(lane.result["valid_estimate"])),
            )
        sizes = t(
            "{recurrent:.2f}M recurrent, {total:.2f}M in all",
            recurrent=lane.parameters[0] / 1e6,
            total=lane.parameters[1] / 1e6,
        )
        if lane.result["test_perplexity"]:
            sizes += t(" · test perplexity {value}", value=number(lane.result["test_perplexity"]))
        body: str = history["samples"]["text"][-1] if "samples" in history else ""
        if fault := history.get("diverged"):
            body = markup.problem(t(why_diverged(fault["why"][0], fault["step"][0])))
        head = tag("header", cell_name(cell), tag("b", figure))
        drawn.append(
            tag(f"div.card.short.{cell}", head, tag("div.text", body), tag("footer", tag("small", sizes)))
        )
    return tag("div.stack", *drawn)


def epochs(by_cell: dict[str, Lane], t: Words) -> Html:
    rows = [
        [
            cell_name(cell),
            epoch,
            *(
                number(perplexity_of(curve[name][i])) if name in curve else "—"
                for name in ("train", "valid", "test")
            ),
        ]
        for cell, lane in by_cell.items()
        for curve in [lane.history.get("epochs", {})]
        for i, epoch in enumerate(curve.get("epoch", ()))
    ]
    header = ["", t("Epoch"), t("Training perplexity"), t("Held-out perplexity"), t("Test perplexity")]
    return markup.table(header, rows) if rows else markup.NOTHING


def place_in_queue(studio: Studio, job: Job, t: Words) -> str:
    ahead, seconds = studio.queue.place(job)
    wait = duration(seconds, t)
    return t("Number {place} in the queue: about {wait} to wait.", place=max(1, ahead), wait=wait)


def status(studio: Studio, item: Item, by_cell: dict[str, Lane], t: Words) -> Html:
    job, share = studio.runs.get(item.id), None
    if job and job.error:
        return markup.problem(t(job.error))
    if job and not job.done.is_set():
        race = job.race
        if job.stop.is_set():
            text = t("Stopping…")
        elif job.started is None:
            text = place_in_queue(studio, job, t)
        elif race is None:
            text = (
                t("Downloading the corpus: {size:.1f} MB…", size=job.downloaded / 1e6)
                if job.downloaded
                else t("Reading the corpus…")
            )
        elif job.phase == "evaluating":
            text = t("The models are ready. Scoring all the held-out text…")
        else:
            timetable, share = race.timetable, race.timetable.share()
            left = duration(timetable.seconds * (1 - share) / share, t) if share else "…"
            text = t(
                "Step {step:,}, epoch {epoch:.1f}: {left} left.",
                step=timetable.step,
                epoch=timetable.step / timetable.steps_per_epoch,
                left=left,
            )
    elif not by_cell:
        text = t("Imported models.") if item.kind == "import" else t("Stopped before it began.")
    else:
        last = max((lane.result for lane in by_cell.values()), key=lambda result: result["steps"])
        facts = {"tokens": last["tokens_seen"], "time": duration(last["seconds"], t)}
        text = (
            t("Finished: {tokens:,} tokens in {time}.", **facts)
            if item.finished
            else t("Stopped after {tokens:,} tokens. The best weights are kept.", **facts)
        )
    if job and job.capped:
        text += t(" Shortened to share the server.")
    bar = tag("progress", value=f"{share:.3f}") if share is not None else ""
    return tag("div.status", tag("b", item.title), " ", text, bar)


def notes(studio: Studio, item: Item, by_cell: dict[str, Lane], t: Words) -> Html:
    job = studio.runs.get(item.id)
    remarks = [t(message) for message in job.notes] if job else []
    if any("valid" in lane.history for lane in by_cell.values()):
        remarks.append(
            t("The curves and ≈ use a fixed sample of the held-out text; final figures use all of it.")
        )
    if any(lane.sampled for lane in by_cell.values()):
        remarks.append(t("The training loss is an estimate from part of the softmax."))
    return markup.note(" ".join(remarks))


def corpus_view(summary: dict[str, Any], t: Words) -> Html:
    names = {"train": t("training"), "valid": t("held-out"), "test": t("test")}
    facts = t(
        "{characters:,} characters in {encoding}; documents: {documents:,}; {tokenizer} tokens: "
        "{tokens:,}; vocabulary: {vocabulary:,}.",
        **{
            key: summary[key]
            for key in ("characters", "encoding", "documents", "tokenizer", "tokens", "vocabulary")
        },
    )
    splits = [
        [names[name], f"{size:,}", f"{summary['unknown_rate'][name]:.2%}"]
        for name, size in summary["splits"].items()
    ]

    def row(label: str, entries: list[dict[str, Any]]) -> list[object]:
        return [
            tag("b", label),
            *(
                markup.join([tag("code", visible(e["token"])[:20]), tag("small", f" {e['id']}")])
                for e in entries
            ),
        ]

    top: list[list[object]] = [
        row(t("Commonest, with ids"), summary["top"]),
        [t("Count"), *(f"{e['count']:,}" for e in summary["top"])],
    ]
    shifted = [row(t("Input"), summary["inputs"]), row(t("Target"), summary["targets"])]
    parts = [
        markup.table(["", t("Tokens"), t("Unknown")], splits),
        markup.table([], top),
        markup.table([], shifted),
    ]
    return markup.join([tag("p", facts), tag("pre.preview", summary["preview"]), *parts])
