"""The models that a browser may name, loaded once and shared."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

from textgen.messages import Message, TextgenError
from textgen.models import catalog
from textgen.models.checkpoint import Model, load_model, loaded_size
from textgen.service import limits
from textgen.service.shelf import Item, Shelf


class Library:
    """A name is a shipped set or an item's id, and may end in `/<cell>`. It is never a path."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf, self.shipped_sets = shelf, list(catalog.shipped_sets())
        self.unsaved: dict[str, list[Model]] = {}  # the only copies: the disk refused them
        self._shipped: dict[str, list[Model]] = {}
        self._recent: OrderedDict[str, list[Model]] = OrderedDict()
        self._lock = threading.RLock()

    def models(self, owner: str, name: object) -> list[Model]:
        group, _, cell = str(name).partition("/")
        if group in self.shipped_sets:
            with self._lock:
                if group not in self._shipped:
                    self._shipped[group] = catalog.load(group)
            found = self._shipped[group]
        else:
            try:
                found = self.of(self.shelf.get(owner, group))
            except TextgenError as error:
                if error.__cause__:
                    raise
                found = []
        if not (found := [model for model in found if cell in ("", model.cell)]):
            raise TextgenError(
                "There is no model {name!r:.40}. Choose one of your runs, or one of: {sets}.",
                name=name, sets=", ".join(self.shipped_sets),
            )  # fmt: skip
        return found

    def of(self, item: Item) -> list[Model]:
        with self._lock:
            if found := self.unsaved.get(item.id) or self._recent.get(item.id):
                if item.id in self._recent:
                    self._recent.move_to_end(item.id)
                return found
            paths = catalog.checkpoints_in(self.shelf.folder(item))
            self.keep(item, found := [load_model(path, f"{item.id}/{path.stem}") for path in paths])
            return found

    def cells(self, item: Item) -> list[str]:
        """The cells that an item has models for, found without loading any."""
        in_memory = self.unsaved.get(item.id) or self._recent.get(item.id) or []
        return [m.cell for m in in_memory] or [
            p.stem for p in catalog.checkpoints_in(self.shelf.folder(item))
        ]

    def keep(self, item: Item, models: list[Model], saved: bool = True) -> None:
        with self._lock:
            self.forget(item)
            if models:
                (self._recent if saved else self.unsaved)[item.id] = models
            for store in (self._recent, self.unsaved):
                while len(store) > 1 and sum(map(_size, store.values())) > limits.LOADED_MB * 10**6:
                    del store[next(iter(store))]

    def forget(self, item: Item) -> None:
        self._recent.pop(item.id, None)
        self.unsaved.pop(item.id, None)

    def downloads(self, item: Item) -> list[str]:
        folder, cells = self.shelf.folder(item), self.cells(item)
        epochs = sorted(folder.glob("epoch-*/*.safetensors"), key=lambda path: (len(path.parent.name), path))
        names = [f"{cell}.safetensors" for cell in cells] + [p.relative_to(folder).as_posix() for p in epochs]
        return names + ["vocabulary.txt"] * bool(cells)

    def download(self, item: Item, name: str) -> bytes:
        """One of `downloads`."""
        if name == "vocabulary.txt":
            return self.of(item)[0].vocabulary.to_bytes()
        unsaved = {f"{model.cell}.safetensors": model for model in self.unsaved.get(item.id, ())}
        return unsaved[name].to_bytes() if name in unsaved else (self.shelf.folder(item) / name).read_bytes()

    def add_import(self, owner: str, files: Sequence[tuple[str, Path]]) -> Item:
        """Store uploaded checkpoints, each given with its original name, as one set."""
        size = sum(loaded_size(path) for _, path in files)
        limits.check(Message("The models' size in MB"), size / 10**6, limits.IMPORT_MB)
        models = [load_model(path) for _, path in files]
        if not models or len({model.cell for model in models}) < len(models):
            raise TextgenError("Import up to three models at a time, each of a different cell.")
        self.shelf.make_room(owner, size)
        item = Item("import", owner, ", ".join(name for name, _ in files)[:120], finished=True)
        try:
            for model in models:
                model.save(self.shelf.folder(item) / f"{model.cell}.safetensors")
            self.shelf.add(item)
        except TextgenError:
            self.shelf.remove(item)
            raise
        return item


def _size(models: list[Model]) -> int:
    """Bytes: the weights, and about twice as much for the decoder's tables and copies."""
    return sum(12 * weight.numel() for model in models for weight in model.network.parameters())
