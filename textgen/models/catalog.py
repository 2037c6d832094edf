"""Find models by the names that users type."""

from pathlib import Path
from typing import Any

from textgen.messages import TextgenError
from textgen.models.checkpoint import Model, load_model
from textgen.models.own import Cells
from textgen.settings import CELLS

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the shipped models inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "checkpoints" if (_PACKAGE / "checkpoints").is_dir() else _PACKAGE.parent / "checkpoints"


def checkpoints_in(folder: Path) -> list[Path]:
    """A folder's checkpoints, with the cells in their usual order."""
    order = {cell: place for place, cell in enumerate(CELLS)}
    return sorted(folder.glob("*.safetensors"), key=lambda path: (order.get(path.stem, 3), path.name))


def shipped_sets() -> dict[str, list[Path]]:
    return {folder.name: found for folder in sorted(SHIPPED.glob("*")) if (found := checkpoints_in(folder))}


def load(name: str | Path, cells: Cells = ()) -> list[Model]:
    """Load a shipped set (`ag-news`), one of its cells (`ag-news/lstm`), a file or a folder.

    `cells` supplies the classes of any cells of one's own.
    """
    given: Any = cells  # whatever `train` takes will do: a lone class, or names among the classes
    cells = [cell for cell in ([given] if isinstance(given, type) else given) if not isinstance(cell, str)]
    sets = shipped_sets()
    shipped = {f"{group}/{path.stem}": path for group, paths in sets.items() for path in paths}
    if found := [load_model(p, key) for key, p in shipped.items() if name in (key, p.parent.name)]:
        return found
    path = Path(name).expanduser()
    if not path.exists():
        path = path.with_name(path.name + ".safetensors")
    if paths := [path] if path.is_file() else checkpoints_in(path):
        return [load_model(each, cells=cells) for each in paths]
    raise TextgenError(
        "There is no model {name}. Give a checkpoint, a folder of them, or one of: {sets}.",
        name=name, sets=", ".join(sets),
    )  # fmt: skip
