"""Where files live, and how they are written so that none is ever left half done."""

import contextlib
import os
import secrets
import socket
import time
from collections.abc import Iterator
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
        _replace(draft, path)
    except OSError as error:
        raise TextgenError(
            "Could not write {name}: {reason}. Free some space, or use a writable folder.",
            name=path.name, reason=error.strerror,
        ) from error  # fmt: skip
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _replace(draft: Path, path: Path) -> None:
    """Windows refuses for as long as a virus scanner or a sync client has the file open."""
    for pause in (0.05, 0.1, 0.2, 0.4, 0.8):
        with contextlib.suppress(PermissionError):
            return os.replace(draft, path)
        time.sleep(pause)
    return os.replace(draft, path)


@contextlib.contextmanager
def locked(folder: Path, holder: str) -> Iterator[None]:
    """Keep other programs out of `folder`, and tell them that `holder` has it.

    The system lifts the lock when the process ends, however it ends. A folder that cannot be
    written needs no lock.
    """
    import filelock

    lock, card = filelock.FileLock(folder / ".lock", blocking=False, thread_local=False), folder / ".holder"
    try:
        lock.acquire()
    except filelock.Timeout:
        raise TextgenError(
            "{name} is in use by {holder}. Wait for it to end, or use another folder.",
            name=folder, holder=card.read_text("utf-8") if card.is_file() else "another textgen",
        ) from None  # fmt: skip
    except OSError:
        pass
    try:
        with contextlib.suppress(OSError):
            since = time.strftime("%Y-%m-%d %H:%M")
            card.write_text(f"{holder} (process {os.getpid()} on {socket.gethostname()}, {since})", "utf-8")
        yield
    finally:
        with contextlib.suppress(OSError):
            card.unlink()
        lock.release()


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
