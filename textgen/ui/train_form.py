"""The Train tab's form: which text to train on, with what settings, and what Start would do."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from typing import Any

from textgen.data.named import NAMED, at_hand
from textgen.data.tokenizer import visible
from textgen.messages import Message
from textgen.service.corpora import PASTED
from textgen.service.records import Preview, RunRequest, RunView
from textgen.settings import BUDGETS, RECIPES, TRAINING_FIELDS, Learning, Shape
from textgen.ui import controls, markup
from textgen.ui.markup import Html, duration, join, note, problem, tag
from textgen.ui.terms import explained, setting_label, with_labels
from textgen.ui.wiring import Form
from textgen.ui.words import Words

# The settings on the page. The rest are for experts, on the command line.
TAUGHT = ("tokens", "embedding", "hidden", "layers", "optimizer", "rate", "dropout", "window", "clip")
FURTHER = (
    "batch", "epochs", "steps", "seed", "schedule", "weight_decay", "weight_drop", "order", "targets",
    "tie", "orthogonal", "epoch_reports", "epoch_checkpoints",
)  # fmt: skip
READING = (
    "column", "encoding", "vocab_size", "min_count", "min_document", "lines", "running_text",
    "lower", "clean",
)  # fmt: skip
ON_THE_PAGE = (*TAUGHT, *FURTHER, *READING, "seconds")
FILES = {
    "valid": Message("Validation file"),
    "test": Message("Test file"),
    "vocab_file": Message("Vocabulary file"),
}
READS = ("corpus", "pasted", "cells", "recipe", "start_from", "like", "setting", *FILES)
_ENCODINGS = ("utf-8", "gbk", "big5", "cp1252")
_CORPORA = {
    "ag-news": Message("news articles"),
    "tang-poems": Message("Chinese verse"),
    "quatrains": Message("rhymed verse"),
    "shakespeare": Message("plays"),
    "ptb": Message("the Penn Treebank"),
    "text8": Message("Wikipedia"),
    "names": Message("first names"),
    "python-docs": Message("Python's manual"),
    "python-source": Message("Python code"),
}
_OPTIONS = {
    "char": Message("characters"),
    "word": Message("words"),
    "subword": Message("pieces of words"),
    "whitespace": Message("split at spaces"),
    "soap": "SOAP",
    "adam": "Adam",
    "sgd": "SGD",
    "decay": Message("falls to zero"),
    "average": Message("falls by half, then the weights are averaged"),
    "constant": Message("constant"),
    "plateau": Message("halves on a plateau"),
    "carried": Message("state carried over"),
    "shuffled": Message("shuffled"),
    "unshuffled": Message("in order"),
    "all": Message("every position"),
    "last": Message("the last position"),
}


def opening_corpus(t: Words) -> str:
    preferred = ("quatrains", "tang-poems", "shakespeare") if t.language == "zh" else ("shakespeare",)
    return next(name for name in (*preferred, "python-docs") if at_hand(name))


def corpus_label(name: str, t: Words) -> str:
    label = f"{name} · {t(_CORPORA[name])}" if name in _CORPORA else name
    if at_hand(name):
        return label
    return (
        t("{name} (to download)", name=label)
        if NAMED[name].url
        else t("{name} (not on this server)", name=label)
    )


def setting_fields(names: Iterable[str], t: Words) -> list[Html]:
    return [_setting_field(name, t) for name in names]


def _setting_field(name: str, t: Words) -> Html:
    declared, label, key = TRAINING_FIELDS[name], setting_label(name, t), f"setting.{name}"
    allowed = declared.metadata["allowed"]
    if declared.type in (bool, bool | None):
        return controls.tick(key, label)
    if allowed and isinstance(allowed[0], str):
        return controls.field(
            label, controls.menu(key, ((each, in_words(name, each, t)) for each in allowed))
        )
    return controls.field(label, controls.line(key, placeholder=t("automatic")))


def in_words(name: str, value: object, t: Words) -> str:
    if value is None or (name in BUDGETS and not value):  # a budget of zero is one that was not used
        return "—"
    if isinstance(value, bool):
        return t("yes") if value else t("no")
    if isinstance(value, str) and name not in ("column", "encoding"):
        return t.label(_OPTIONS.get(value, value))  # type: ignore[arg-type]
    return _as_typed(value)


def _as_typed(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{cell}={_as_typed(each)}" for cell, each in value.items())
    return (
        f"{float(f'{value:.3g}'):.10g}"
        if isinstance(value, float) and value < 100
        else str(value).removesuffix(".0")
    )


def merged(by_cell: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The cells' settings as one set: a setting in which they differ is a dict by cell."""
    settings: dict[str, Any] = {}
    for name in next(iter(by_cell.values()), ()):
        values = {cell: each.get(name) for cell, each in by_cell.items()}
        first, *others = values.values()
        settings[name] = first if all(other == first for other in others) else values
    return settings


def request_of(form: Form, cell_names: tuple[str, ...], like: RunView | None = None) -> RunRequest:
    """What the user leaves alone is as in the run `like`, if there is one."""
    choices = {name: value for name, value in form.family("setting").items() if name in ON_THE_PAGE}
    choices = {name: value.strip() if isinstance(value, str) else value for name, value in choices.items()}
    choices["recipe"] = recipe = form.text("recipe")
    if form["cells"] is not None:
        choices["cells"] = sorted(form.texts("cells"), key=lambda cell: (*cell_names, cell).index(cell))
    elif "cells" not in RECIPES.get(recipe, {}) and len(cell_names) > 3 and not form["start_from"]:
        choices["cells"] = list(cell_names)  # with the user's own
    if like:
        choices = _kept_from(like, choices, bool(form["start_from"])) | choices
    corpus, files = form.text("corpus"), {name: form.text(name) for name in FILES}
    return RunRequest(
        corpus, form.text("pasted") * (corpus == PASTED), choices, form.text("start_from"), **files
    )


def _kept_from(run: RunView, choices: Mapping[str, Any], trains_further: bool) -> dict[str, Any]:
    """Automatic values follow one another. Held as they were, they let a run differ in one thing alone."""
    cells = {
        c: each.settings for c, each in run.row.cells.items() if c in choices.get("cells", run.row.cells)
    }
    used, groups = merged(cells), (Learning,) if trains_further else (Shape, Learning)
    names = [each.name for group in groups for each in fields(group) if each.metadata["auto"]]
    if choices.get("optimizer", used.get("optimizer")) != used.get("optimizer"):
        names.remove("rate")  # it means something else to each optimiser
    asked = run.request.choices if run.request else {}
    experts = {name: asked[name] for name in asked if name in TRAINING_FIELDS and name not in ON_THE_PAGE}
    return {name: used[name] for name in (*names, "batch", "window") if used.get(name) is not None} | experts


def fields_of(request: RunRequest) -> dict[str, object]:
    """The fields that would make this request again."""
    choices = request.choices
    exact = {
        f"setting.{name}": value if isinstance(value, bool) else _exactly(value)
        for name, value in choices.items()
        if name in ON_THE_PAGE
    }
    return {
        "setting": None,
        "corpus": request.corpus,
        "recipe": choices.get("recipe", "fast"),
        "cells": list(choices["cells"]) if isinstance(choices.get("cells"), list | tuple) else None,
        **({"pasted": request.text} if request.corpus == PASTED else {}),
        **{name: getattr(request, name) for name in (*FILES, "start_from")},
        **exact,
    }


def _exactly(value: object) -> str:
    return ",".join(f"{c}={v}" for c, v in value.items()) if isinstance(value, Mapping) else str(value)


def automatic(request: RunRequest, found: Preview, cell_names: tuple[str, ...]) -> dict[str, object]:
    """What each field that the user has left alone stands for: the plan's value, or else the recipe's."""
    used: dict[str, Any] = {name: TRAINING_FIELDS[name].default for name in ON_THE_PAGE}
    used |= {"cells": cell_names, **RECIPES.get(str(request.choices["recipe"]), {})}
    if found.reading:
        used |= asdict(found.reading)
    if plan := found.plan:
        by_cell = {cell: asdict(shape) | asdict(plan.learning[cell]) for cell, shape in plan.shapes.items()}
        used |= asdict(plan.course) | merged(by_cell) | {"cells": list(plan.shapes)}
    shown: dict[str, object] = {"cells": list(used["cells"])}
    for name in ON_THE_PAGE:
        value = used[name]
        is_blank = value is None or (name in ("seconds", "steps", "epochs") and not value)
        shown[f"setting.{name}"] = value if isinstance(value, bool) else "" if is_blank else _as_typed(value)
    return shown


def outlook(request: RunRequest, found: Preview, t: Words) -> Html:
    """One line on what Start would do."""
    if found.columns:
        return controls.which_column(found.columns, "setting.column", t)
    if found.refusal:
        refusal = problem(t("Cannot start: {reason}", reason=with_labels(found.refusal)))
        offered = _ENCODINGS if "encoding" in found.refusal.template else ()
        chips = (controls.button(name, "chip", set={"setting.encoding": name}) for name in offered)
        return tag("div.chips", refusal, *chips)
    remarks = []
    if found.to_download and NAMED[request.corpus].url:
        remarks.append(t("The corpus will be downloaded first."))
    if found.seconds:
        remarks.append(t("A new run would take about {time}.", time=duration(found.seconds, t)))
    if found.turn:
        remarks.append(
            t("A visitor's run stops after {time}, and can be resumed.", time=duration(found.turn, t))
        )
    if found.summary and request.corpus not in (PASTED, *NAMED):
        start = " ".join(found.summary["preview"].split())[:40]
        remarks.append(
            t("It begins “{preview}…” ({encoding}).", encoding=found.summary["encoding"], preview=start)
        )
    if request.corpus not in NAMED:
        remarks += map(t, found.notes[:3])
    return note(" ".join(remarks))


def corpus_view(found: Preview, t: Words) -> Html:
    if not (summary := found.summary):
        return markup.NOTHING
    facts = t(
        "{characters:,} characters in {encoding}; documents: {documents:,}; tokens: {tokens:,} ({kind}); "
        "vocabulary: {vocabulary:,}.",
        characters=summary["characters"], encoding=summary["encoding"], documents=summary["documents"],
        tokens=summary["tokens"], kind=in_words("tokens", summary["tokenizer"], t),
        vocabulary=summary["vocabulary"],
    )  # fmt: skip
    names = {"train": t("training"), "valid": explained("held-out", t("held-out"), t), "test": t("test")}
    rates = summary["unknown_rate"]
    splits = [[names[name], f"{size:,}", f"{rates[name]:.2%}"] for name, size in summary["splits"].items()]

    def row(label: str, entries: Iterable[Any]) -> list[object]:
        tokens = (join([tag("code", visible(e["token"])[:20]), tag("small", f" {e['id']}")]) for e in entries)
        return [tag("b", label), *tokens]

    counts: list[object] = [t("Count"), *(f"{entry['count']:,}" for entry in summary["top"])]
    return tag(
        "div.stack.summary",
        tag("p", facts, " ", " ".join(map(t, found.notes))),
        tag(
            "div.row",
            tag("pre.preview", summary["preview"]),
            markup.table(["", t("Tokens"), t("Unknown")], splits),
        ),
        markup.table([], [row(t("Commonest, with ids"), summary["top"]), counts]),
        markup.table([], [row(t("Input"), summary["inputs"]), row(t("Target"), summary["targets"])]),
    )
