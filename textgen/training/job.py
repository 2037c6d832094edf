"""From what a user asked for to a race that is ready to run: new, further or resumed."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from textgen.data.corpus import Corpus
from textgen.inference.scoring import comparable
from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model
from textgen.models.own import Cells
from textgen.settings import BUDGETS, Choices, as_flags, for_cell, resolve
from textgen.training.folder import RunFolder
from textgen.training.plan import Plan, make_plan
from textgen.training.race import Race

Reader = Callable[..., Corpus]  # `load_corpus`, with its places and files filled in
FREE_ON_RESUME = (*BUDGETS, "device", "plain")


def prepare(
    read: Reader, choices: Choices, start_from: Sequence[Model] = (), cells: Cells = ()
) -> tuple[Corpus, Plan]:
    """Read the corpus and plan the race. Models to `start_from` keep their sizes and vocabulary."""
    resolved, like, remarks = resolve(choices), None, []
    if start_from:
        names = [model.cell for model in start_from]
        wanted = resolved["cells"] if choices.get("cells") else names
        start_from = [model for model in start_from if model.cell in wanted]
        if (
            not start_from
            or not comparable(start_from)
            or len({m.cell for m in start_from}) < len(start_from)
        ):
            raise TextgenError("To train further, give one model for each cell, all with one vocabulary.")
        like = start_from[0].tokenizer, start_from[0].vocabulary
        remarks = _check_kept(start_from, resolved, _named(choices))
    corpus = read(resolved, like=like)
    plan = make_plan(corpus, resolved, start_from, cells)
    return corpus, replace(plan, remarks=plan.remarks + remarks)


def _check_kept(models: Sequence[Model], resolved: Choices, named: set[str]) -> list[Message]:
    """Refuse a size that the user gave and the models do not have. A recipe's gives way, with a note."""
    remarks = []
    for model in models:
        tokenizer, asked = model.tokenizer, for_cell(resolved, model.cell)
        kept = asdict(model.network.shape) | {"tokens": tokenizer.kind, "clean": tokenizer.clean}
        kept["lower"] = tokenizer.lower or (tokenizer.kind == "word" and asked.get("lower", False))
        if 0 < asked.get("vocab_size", 0) < len(model.vocabulary):
            kept["vocab_size"] = len(model.vocabulary)
        for name in (name for name in kept if asked.get(name, kept[name]) != kept[name]):
            if name in named:
                raise TextgenError(
                    "A model that is trained further keeps its sizes and tokens. The {cell} has {kept}, "
                    "not {asked}: leave that setting out.",
                    cell=model.cell, kept=as_flags({name: kept[name]}), asked=as_flags({name: asked[name]}),
                )  # fmt: skip
            remarks = [Message("The models keep their own sizes and tokens, not the recipe's.")]
    return remarks


def resumed_race(
    folder: RunFolder, read: Reader, choices: Choices, cells: Cells = (), same_text: bool = False
) -> tuple[Race, dict[str, Any]]:
    """Pick a run up where it was saved. Only its budget may change. Also returns its choices.

    `same_text` vouches for the text, which is otherwise checked against the run's fingerprint.
    """
    saved, named = folder.read_state(cells), _named(choices)
    before, plan = resolve(saved.choices), saved.plan
    given = resolve({**saved.choices, **{name: choices[name] for name in named}})
    corpus = read(before, like=saved.like)
    if not same_text and saved.header["fingerprint"] != corpus.fingerprint:
        raise TextgenError(
            "This is not the text that the run began on. Give the same text, or train its models "
            "further with --from."
        )
    for cell in plan.shapes:
        used = {"recipe": plan.recipe, "cells": tuple(plan.shapes)}
        for group in (corpus.reading, plan.course, plan.shapes[cell], plan.learning[cell]):
            used |= asdict(group)
        for name, value in for_cell(given, cell).items():
            if name in named - set(FREE_ON_RESUME) and value not in (
                used[name],
                for_cell(before, cell).get(name),
            ):
                raise TextgenError(
                    "The run began with another {name}. To resume it, leave that out.", name=name
                )
    changes = {name: given[name] for name in FREE_ON_RESUME if name in named}
    if named & set(BUDGETS):
        changes = dict.fromkeys(BUDGETS, 0) | changes
    saved.plan = replace(plan, course=replace(plan.course, **changes))
    return folder.resume(saved, corpus, cells), saved.choices


def _named(choices: Choices) -> set[str]:
    return {name for name, value in choices.items() if value is not None and value != ""}
