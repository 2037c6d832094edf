"""The Python interface. The command line is a thin layer over these functions."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from textgen.data.corpus import Place, load_corpus
from textgen.data.download import Progress
from textgen.inference import beam as beam_search
from textgen.inference import generation, inside, scoring
from textgen.messages import TextgenError, as_table
from textgen.models.catalog import checkpoints_in, load
from textgen.models.cells import BUILT_IN, cell_name
from textgen.models.checkpoint import Model
from textgen.models.own import Cells, check_cell, known_cells
from textgen.settings import Sampling, Scoring, Search
from textgen.storage import check_writable, locked, write_atomically
from textgen.training.folder import RunFolder
from textgen.training.job import prepare, resumed_race
from textgen.training.race import Race
from textgen.training.records import Event, Result

_SHOWN = ("cell", "steps", "tokens_seen", "seconds", "valid_loss", "valid_perplexity", "test_perplexity")


class StoredResult(Result):
    path: str | None


@dataclass
class Trained:
    models: list[Model]
    results: list[StoredResult]  # one per cell, as `textgen train --json` prints them
    save_error: TextgenError | None = None  # if saving failed, the models are only here

    def __repr__(self) -> str:
        """A short table, with the columns that have something in them."""
        rows: list[dict[str, Any]] = [dict(result) for result in self.results]
        columns = [
            name for name in (*_SHOWN, "diverged", "path") if any(row[name] is not None for row in rows)
        ]
        return as_table(rows, columns + ["kept_step"] * any(row["kept_step"] < row["steps"] for row in rows))


Models = str | Path | Model | Trained | Sequence[str | Path | Model]


def train(
    corpus: Place | Sequence[Place],
    out: str | Path | None = None,
    *,
    cells: str | type[nn.Module] | Sequence[str | type[nn.Module]] | None = None,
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
    """Race cells, given by name or as classes, on a corpus. `choices` are `recipe` and any setting.

    `watch` sees each event, and may end the run with `race.stop.set()`.
    """
    listed: Any = [] if cells is None or isinstance(cells, str) else cells
    listed = listed if isinstance(listed, list | tuple) else [listed]
    own: list[Any] = [cell for cell in listed if not isinstance(cell, str)]
    for cell in own:
        if cell not in BUILT_IN.values():
            check_cell(cell)
    choices["cells"] = [c if isinstance(c, str) else cell_name(c) for c in listed] if listed else cells
    folder = RunFolder(Path(out).expanduser(), overwrite) if out is not None else None
    read = partial(load_corpus, corpus, valid=valid, test=test, vocab_file=vocab_file, progress=progress)
    with _held(folder.path) if folder else contextlib.nullcontext():
        if folder and resume and folder.state_path.is_file():
            folder.overwrite = False
            race, choices = resumed_race(folder, read, choices, own)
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
            earlier = models_of(start_from, own)
            race = Race(*prepare(read, choices, earlier, own), earlier, cells=own)
        for event in folder.follow(race, choices) if folder else race.run():
            if watch:
                watch(race, event)
    paths = {cell: str(folder.model_path(cell)) if folder else None for cell in race.learners}
    results: list[StoredResult] = [{**race.result(cell), "path": path} for cell, path in paths.items()]
    return Trained([race.model(cell) for cell in paths], results, folder.error if folder else None)


@contextlib.contextmanager
def _held(folder: Path) -> Iterator[None]:
    """Have a run's folder to ourselves. A refused run leaves no empty one behind."""
    is_new = not folder.exists()
    try:
        with locked(folder, "textgen train"):
            check_writable(folder)
            yield
    finally:
        if is_new and not any(folder.glob("[!.]*")):
            with contextlib.suppress(OSError):
                (folder / ".lock").unlink(missing_ok=True)
                folder.rmdir()


def stream(model: Models, prompt: str = "", **settings: Any) -> generation.Generation:
    """Continue a prompt with one model. Iterate over the result to get the text as it is drawn."""
    return generation.start(one_model(model), prompt, Sampling.of(settings))


def generate(models: Models, prompt: str = "", **settings: Any) -> list[generation.Generation]:
    """Continue a prompt with each model. Settings: temperature, top_k, top_p, length, seed and more."""
    generations = [stream(model, prompt, **settings) for model in models_of(models)]
    generation.advance(generations)
    return generations


def beam(model: Models, prompt: str = "", **settings: Any) -> list[beam_search.Beam]:
    """The likeliest continuations, best first. Settings: width, length, normalise."""
    return beam_search.search(one_model(model), prompt, Search.of(settings))


def perplexity(
    models: Models, text: str | None = None, *, file: str | Path | None = None, **settings: Any
) -> list[scoring.Score]:
    """Score a typed text, or a file, with each model. Settings: column, encoding, each.

    With `each`, there is a score for each line or row: all the first model's, then the next one's.
    """
    if (text is None) == (file is None):
        raise TextgenError("Give either a text or a file to score.")
    chosen, how = models_of(models), Scoring.of(settings)
    if how.each:
        rows, _ = scoring.rows_for(text or "", file, how.column, how.encoding)
        return [score for model in chosen for score in scoring.score_each(model, rows, plain=how.plain)]
    texts, _ = scoring.texts_for(chosen, text or "", file, how.column, how.encoding)
    return [scoring.score(model, each, plain=how.plain) for model, each in zip(chosen, texts, strict=True)]


def trace(model: Models, text: str) -> dict[str, Tensor]:
    """Each vector in the cells as each token is read, by its symbol: [tokens, layers, hidden]."""
    return inside.trace(one_model(model), text)


def export(model: Models, onnx: str | Path) -> None:
    """Write one step of a model, with its state and vocabulary, as an ONNX file."""
    from textgen.inference.export import onnx_file

    write_atomically(Path(onnx).expanduser(), onnx_file(one_model(model)))


def models_of(models: Models, cells: Cells = ()) -> list[Model]:
    """Load whatever has not been loaded. A class in `cells` takes the place of one of the same name."""
    if isinstance(models, str | Path):
        return load(models, cells)
    if isinstance(models, Model):
        cell = known_cells(cells).get(models.cell, models.network.cell)
        return [models if cell is models.network.cell else models.with_cell(cell)]
    several = models.models if isinstance(models, Trained) else models
    if isinstance(several, nn.Module) or not isinstance(several, Iterable):
        raise TextgenError("Give a model, its name or its path, not a {kind}.", kind=type(models).__name__)
    return [model for each in several for model in models_of(each, cells)]


def one_model(model: Models, cells: Cells = ()) -> Model:
    if len(found := models_of(model, cells)) != 1:
        names = ", ".join(each.name for each in found)
        raise TextgenError("This needs one model. Choose from: {names}.", names=names)
    return found[0]
