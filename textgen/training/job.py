"""From what a user asked for to a race that is ready to run: new, further or resumed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from textgen.data.corpus import Corpus
from textgen.data.tokenizer import Tokenizer
from textgen.data.vocabulary import MARKERS, Vocabulary
from textgen.inference.scoring import comparable
from textgen.messages import TextgenError
from textgen.models.checkpoint import Model
from textgen.settings import CELLS, Choices, resolve
from textgen.training.folder import RunFolder
from textgen.training.plan import Plan, make_plan
from textgen.training.race import Race

BUDGETS = ("seconds", "steps", "epochs")
Reader = Callable[..., Corpus]  # `load_corpus`, with its places and files filled in


def prepare(read: Reader, choices: Choices, start_from: Sequence[Model] = ()) -> tuple[Corpus, Plan]:
    """Read the corpus and plan the race. Models to `start_from` keep their sizes and vocabulary."""
    resolved, like = resolve(choices), None
    if start_from:
        wanted = resolved["cells"] if choices.get("cells") else CELLS
        start_from = [model for model in start_from if model.cell in wanted]
        if (
            not start_from
            or not comparable(start_from)
            or len({m.cell for m in start_from}) < len(start_from)
        ):
            raise TextgenError("To train further, give one model for each cell, all with one vocabulary.")
        like = start_from[0].tokenizer, start_from[0].vocabulary
    corpus = read(resolved, like=like)
    return corpus, make_plan(corpus, resolved, start_from)


def resumed_race(folder: RunFolder, read: Reader, choices: Choices) -> tuple[Race, dict[str, Any]]:
    """Pick a run up where it was saved. Only its budget may change. Also returns its choices."""
    state = folder.read_state()
    header, given = state[1], resolve(choices)
    began_with, plan = header["choices"], header["plan"]
    before = resolve(began_with)
    for name in given.keys() & {name for name, value in choices.items() if value is not None}:
        if name not in (*BUDGETS, "device") and given[name] != before.get(name):
            raise TextgenError("The run began with another {name}. To resume it, leave that out.", name=name)
    if any(choices.get(name) for name in BUDGETS):
        budget = {name: given[name] if choices.get(name) else 0 for name in BUDGETS}
        plan = replace(plan, course=replace(plan.course, **budget))
    plan = replace(plan, course=replace(plan.course, device=given.get("device", plan.course.device)))
    like = Tokenizer(**header["tokenizer"]), Vocabulary(header["vocabulary"][len(MARKERS) :])
    return folder.resume(state, read(before, like=like), plan), began_with
