"""A run as files: what can be downloaded, and how any of it is imported again."""

import contextlib
import filecmp
import functools
import json
import math
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model, load_model, loaded_size
from textgen.service import limits
from textgen.service.figures import provenance_of, store_figures
from textgen.service.library import Library
from textgen.service.sheets import as_csv
from textgen.service.shelf import Item
from textgen.storage import write_atomically
from textgen.training.records import view_of

WHOLE, CURVES, VOCABULARY, DETAILS = "run.zip", "curves.csv", "vocabulary.txt", "run.json"
MOST_FILES = 500  # in one import
_PIECE = 1 << 20
_COLUMNS = ("step", "tokens", "seconds", "loss")


def names_of(cells: Iterable[str], folder: Path | None = None) -> list[str]:
    """What a set of models can be downloaded as. `folder` may hold a checkpoint of each epoch."""
    files = [f"{cell}.safetensors" for cell in cells]
    epochs = [f"{p.parent.name}/{p.name}" for p in folder.glob("epoch-*/*.safetensors")] if folder else []
    epochs.sort(key=lambda name: (name.index("/"), name))
    return [WHOLE, CURVES, *files, *epochs, VOCABULARY] if files else []


def download(name: str, models: list[Model], folder: Path | None, item: Item | None) -> Iterator[bytes]:
    """One of `names_of`, a piece at a time. `folder` is None if the models are in memory alone."""
    if name == WHOLE:
        yield from _whole(models, folder, item)
    elif name == CURVES:
        yield from as_csv(["cell", "curve", *_COLUMNS], _curve_rows(models))
    elif name == VOCABULARY:
        yield models[0].vocabulary.to_bytes()
    elif folder:
        with (folder / name).open("rb") as file:
            yield from _pieces(file)
    else:
        yield next(model for model in models if name == f"{model.cell}.safetensors").to_bytes()


def _curve_rows(models: list[Model]) -> Iterator[tuple[object, ...]]:
    for model in models:
        for name, curve in view_of(model).history.items():
            if all(column in curve for column in _COLUMNS):
                for point in zip(*(curve[column] for column in _COLUMNS), strict=False):
                    yield (model.cell, name, *point)


def _whole(models: list[Model], folder: Path | None, item: Item | None) -> Iterator[bytes]:
    with tempfile.SpooledTemporaryFile(_PIECE if folder else 0) as file:  # without a disk, in memory
        with zipfile.ZipFile(file, "w") as archive:
            for name in names_of(model.cell for model in models)[1:]:
                with archive.open(name, "w", force_zip64=True) as member:
                    member.writelines(download(name, models, folder, item))
            if item:
                details = {"name": item.label, "baselines": item.baselines, "test_losses": item.test_losses}
                archive.writestr(DETAILS, json.dumps(details))
        file.seek(0)
        yield from _pieces(file)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    return iter(functools.partial(file.read, _PIECE), b"")


def add_import(library: Library, owner: str, files: Sequence[tuple[str, Path]]) -> Item:
    """Store a run's downloads as one set. Each file is given with its original name."""
    names = ", ".join(name for name, _ in files)[: limits.NAME_CHARACTERS]
    item = Item("import", owner, names, name=names, finished=True)
    with tempfile.TemporaryDirectory(prefix="textgen-") as scratch:
        unpacked = _unpacked(files, Path(scratch))
        checkpoints = [(n, p) for n, p in unpacked if not n.lower().endswith((".txt", ".csv", ".json"))]
        if not checkpoints:
            raise TextgenError(
                "There is no model among these files. Import a run's .zip or .safetensors files."
            )
        chosen = _by_cell(checkpoints, library.own_cells)
        for name, path in unpacked:
            if name.lower().endswith(".json"):
                _take_details(item, path)
        try:
            for cell, path in chosen.items():
                write_atomically(library.shelf.folder(item) / f"{cell}.safetensors", path.read_bytes())
            store_figures(item, models := library.of(item))
            item.title = str(provenance_of(models[0]).get("corpus") or names)[: limits.NAME_CHARACTERS]
            library.shelf.add(item)
        except TextgenError:
            library.shelf.remove(item)
            raise
    return item


def _unpacked(files: Sequence[tuple[str, Path]], scratch: Path) -> list[tuple[str, Path]]:
    """The files, with each zip's contents in its place. A name in a zip is never used as a path.

    Folders and hidden files, such as those that a Mac adds, are left out.
    """
    found, size = [], 0
    for name, path in files:
        if not name.lower().endswith(".zip"):
            found.append((name, path))
            continue
        try:
            with zipfile.ZipFile(path) as archive:
                members = [m for m in archive.infolist() if not re.search(r"(^|/)(\.[^/]*)?$", m.filename)]
                size += sum(member.file_size for member in members)
                limits.check(Message("The models' size in MB"), size / 10**6, limits.IMPORT_MB)
                limits.check(Message("The number of files"), len(found) + len(members), MOST_FILES)
                for member in members:
                    target = scratch / str(len(found)) / re.sub(r"[^\w.-]", "_", member.filename)[-60:]
                    target.parent.mkdir()
                    with archive.open(member) as source, target.open("wb") as copy:
                        shutil.copyfileobj(source, copy)
                    found.append((member.filename, target))
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise TextgenError("{name} is not a whole zip file. Download it again.", name=name) from error
    return found


def _by_cell(checkpoints: list[tuple[str, Path]], own_cells: Sequence[type]) -> dict[str, Path]:
    """One file for each cell: its final model, or else its latest epoch's."""

    def epoch(name: str) -> float:
        return int(found[1]) if (found := re.search(r"epoch[-_](\d{1,9})", name)) else math.inf

    chosen: dict[str, tuple[float, Path]] = {}
    for name, path in sorted(checkpoints, key=lambda each: -epoch(each[0])):
        limits.check(Message("The models' size in MB"), loaded_size(path) / 10**6, limits.IMPORT_MB)
        cell = load_model(path, name, own_cells).cell
        first_epoch, first = chosen.setdefault(cell, (epoch(name), path))
        if first_epoch == epoch(name) and not filecmp.cmp(first, path, shallow=False):
            raise TextgenError("These files hold two {cell} models. Import one run at a time.", cell=cell)
    size = sum(loaded_size(path) for _, path in chosen.values())
    limits.check(Message("The models' size in MB"), size / 10**6, limits.IMPORT_MB)
    return {cell: path for cell, (_, path) in chosen.items()}


def _take_details(item: Item, path: Path) -> None:
    """Anyone may have written the file, and the models do without it."""

    def losses(given: dict[str, Any]) -> dict[str, float]:
        return {name[:40]: float(loss) for name, loss in list(given.items())[:20] if 0 <= loss < 1000}

    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        details = json.loads(path.read_bytes())
        item.baselines, item.test_losses = losses(details["baselines"]), losses(details["test_losses"])
        item.name = " ".join(details["name"].split())[: limits.NAME_CHARACTERS]
