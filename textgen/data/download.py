"""Fetch named corpora and Hub datasets. A file gets its name only when it is whole."""

import csv
import hashlib
import http.client
import io
import os
import urllib.error
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from typing import Any

from textgen.data import tables
from textgen.data.named import NAMED, download_folder, local_files
from textgen.messages import TextgenError
from textgen.storage import write_atomically

Progress = Callable[[int, int], None]  # bytes so far, and in all (0 if not known)
PATIENCE = 5.0  # seconds without an answer
_NETWORK_ERRORS = (OSError, http.client.HTTPException)


def fetch(name: str, progress: Progress | None = None) -> dict[str, Path]:
    """A named corpus's files by split, downloaded first if they are not here."""
    if files := local_files(name):
        return files
    corpus = NAMED[name]
    if not corpus.url:
        raise TextgenError("{name} has no download. Build it with: python scripts/{name}.py", name=name)
    try:
        hub = _load_dataset(corpus.url) if corpus.url.startswith("hf:") else None
        # The training file goes last: once it exists, the corpus counts as complete.
        for split, file in reversed(corpus.files.items()):
            if hub:
                data = _as_file(hub[split].column("text").to_pylist(), file)
            else:
                data = _download(f"{corpus.url}/{file}", corpus.sha256[split], progress)
            write_atomically(download_folder(name) / file, data)
    except _NETWORK_ERRORS as error:
        raise TextgenError(
            "Could not download {name} ({reason}). To supply it, put {files} in a folder "
            "named {name}, and set TEXTGEN_DATA to the folder above it.",
            name=name, reason=error, files=", ".join(corpus.files.values()),
        ) from error  # fmt: skip
    return local_files(name)


def hub_tables(name: str) -> dict[str, tables.Table]:
    """The splits of `hf:OWNER/NAME`."""
    try:
        return {split: tables.from_memory(table, name) for split, table in _load_dataset(name).items()}
    except _NETWORK_ERRORS as error:
        raise TextgenError(
            "Could not load {name} ({reason}). Check the name, set HF_ENDPOINT to a mirror, "
            "or give a folder made by save_to_disk.",
            name=name, reason=error,
        ) from error  # fmt: skip


def _open(url: str) -> Any:
    """`urlopen`, on a thread, because its timeout covers neither DNS nor all of a host's addresses."""
    answer: Future[Any] = Future()

    def connect() -> None:
        try:
            answer.set_result(urllib.request.urlopen(url, timeout=PATIENCE))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=connect, daemon=True).start()
    try:
        return answer.result(PATIENCE)
    except TimeoutError:
        raise TimeoutError("no answer") from None


def _download(url: str, sha256: str, progress: Progress | None) -> bytes:
    data = bytearray()
    with _open(url) as response:
        size = int(response.headers.get("Content-Length", 0))
        while block := response.read(1 << 16):
            data += block
            if progress:
                progress(len(data), size)
    if len(data) < size:
        raise ConnectionError("the connection was cut")
    if hashlib.sha256(data).hexdigest() != sha256:
        raise OSError("wrong checksum")
    return bytes(data)


def _load_dataset(name: str) -> dict[str, Any]:
    """Each split as a `pyarrow.Table`. The `datasets` library shows progress and keeps a cache."""
    repository = name.removeprefix("hf:")
    if not os.environ.get("HF_HUB_OFFLINE"):
        # With no network, `load_dataset` would retry for minutes.
        endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        try:
            _open(f"{endpoint}/api/datasets/{repository}").close()
        except urllib.error.HTTPError as error:
            if error.code != 401:  # a private dataset, for which `datasets` may have a token
                raise
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    import datasets

    try:
        parts = datasets.load_dataset(repository)
    except Exception as error:  # it raises many kinds, with no common base
        raise OSError(str(error).split("\n")[0]) from error
    return tables.by_split({str(split): part.data.table for split, part in parts.items()})


def _as_file(texts: list[str], file: str) -> bytes:
    if not file.endswith(".csv"):
        return "\n".join(texts).encode()
    out = io.StringIO()
    csv.writer(out).writerows([text] for text in ["text", *texts])
    return out.getvalue().encode()
