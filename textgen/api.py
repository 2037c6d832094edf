"""The Python interface. The command line is a thin layer over these functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from textgen.data.corpus import Place, load_corpus
from textgen.data.download import Progress
from textgen.inference import beam as beam_search
from textgen.inference import sampling, scoring
from textgen.messages import TextgenError
from textgen.models.catalog import checkpoints_in, load
from textgen.models.checkpoint import Model
from textgen.settings import Sampling, Search
from textgen.storage import check_writable
from textgen.training.folder import RunFolder
from textgen.training.job import prepare, resumed_race
from textgen.training.race import Event, Race

Models = str | Path | Model | Sequence["str | Path | Model"]


@dataclass
class Trained:
    models: list[Model]
    results: list[dict[str, Any]]  # one per cell, as `textgen train --json` prints them
    save_error: TextgenError | None = None  # if saving failed, the models are only here


def train(
    corpus: Place | Sequence[Place],
    out: str | Path | None = None,
    *,
    valid: str | Path | None = None,
    test: str | Path | None = None,
    vocab_file: str | Path | None = None,
    start_from: Models = (),
    resume: bool = False,
    overwrite: bool = False,
    watch: Callable[[Race, Event], None] | None = None,
    progress: Progress | None = None,
    **choices: Any,
) -> Trained:
    """Race the cells on a corpus. `choices` are `recipe`, `cells` and any training setting.

    `watch` sees each event, and may end the run with `race.stop.set()`.
    """
    folder = RunFolder(Path(out).expanduser()) if out is not None else None
    read = partial(load_corpus, corpus, valid=valid, test=test, vocab_file=vocab_file, progress=progress)
    if folder and resume and folder.state_path.is_file():
        race, choices = resumed_race(folder, read, choices)
    else:
        existing = checkpoints_in(folder.path) if folder else []
        if resume and (existing or not folder):
            raise TextgenError(
                "{name} holds no run to resume. To train its models further, use --from.", name=out
            )
        if existing and not overwrite:
            raise TextgenError(
                "{name} already holds models. Use another folder, --resume or --overwrite.", name=out
            )
        earlier = _models(start_from)
        race = Race(*prepare(read, choices, earlier), earlier)
    if folder:
        check_writable(folder.path)
    for event in folder.follow(race, choices) if folder else race.run():
        if watch:
            watch(race, event)
    paths = {cell: str(folder.model_path(cell)) if folder else None for cell in race.learners}
    results = [{"cell": cell, "path": path} | race.result(cell) for cell, path in paths.items()]
    return Trained([race.model(cell) for cell in paths], results, folder.error if folder else None)


def stream(model: str | Path | Model, prompt: str = "", **settings: Any) -> sampling.Generation:
    """Continue a prompt with one model. Iterate over the result to get the text as it is drawn."""
    return sampling.start(one_model(model), prompt, Sampling(**settings))


def generate(models: Models, prompt: str = "", **settings: Any) -> list[sampling.Generation]:
    """Continue a prompt with each model. Settings: temperature, top_k, top_p, length, seed."""
    generations = [stream(model, prompt, **settings) for model in _models(models)]
    for generation in generations:
        generation.advance()
    return generations


def beam(model: str | Path | Model, prompt: str = "", **settings: Any) -> list[beam_search.Beam]:
    """The likeliest continuations, best first. Settings: width, length, normalise."""
    return beam_search.search(one_model(model), prompt, Search(**settings))


def perplexity(
    models: Models,
    text: str | None = None,
    *,
    file: str | Path | None = None,
    column: str = "",
    encoding: str = "",
) -> list[scoring.Score]:
    """Score a typed text, or a file, with each model."""
    if (text is None) == (file is None):
        raise TextgenError("Give either a text or a file to score.")
    chosen = _models(models)
    return list(map(scoring.score, chosen, scoring.texts_for(chosen, text or "", file, column, encoding)))


def _models(models: Models) -> list[Model]:
    several = [models] if isinstance(models, str | Path | Model) else models
    return [model for each in several for model in ([each] if isinstance(each, Model) else load(each))]


def one_model(model: str | Path | Model) -> Model:
    if len(found := _models(model)) > 1:
        names = ", ".join(each.name for each in found)
        raise TextgenError("This needs one model. Choose from: {names}.", names=names)
    return found[0]
