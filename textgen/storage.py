"""Where files live, and how they are written so that none is ever left half done."""

import contextlib
import os
import secrets
from pathlib import Path

from textgen.messages import TextgenError


def home() -> Path:
    """The folder for downloads and runs."""
    if folder := os.environ.get("TEXTGEN_HOME"):
        return Path(folder).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("textgen", appauthor=False)


def write_atomically(path: Path, data: bytes, private: bool = False) -> None:
    """Give `path` all of `data`, or leave it as it was."""
    draft = path.with_name(f".{secrets.token_hex(6)}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600 if private else 0o666)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise TextgenError(
            "Could not write {name}: {reason}. Free some space, or use a writable folder.",
            name=path.name, reason=error.strerror,
        ) from error  # fmt: skip
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def remove_drafts(folder: Path) -> None:
    """Clear away what a killed process was writing."""
    for draft in folder.glob(".*.draft"):
        with contextlib.suppress(OSError):
            draft.unlink()


def check_writable(folder: Path) -> None:
    """Fail now, rather than after an hour of training."""
    probe = folder / ".probe.draft"
    write_atomically(probe, b"?")
    probe.unlink(missing_ok=True)
