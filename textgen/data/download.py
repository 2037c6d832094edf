"""Fetch named corpora and Hub datasets. A file gets its name only when it is whole."""

import csv
import hashlib
import http.client
import io
import os
import ssl
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import quote

from textgen.data import arrow
from textgen.data.archives import MOST_BYTES, Limit
from textgen.data.named import NAMED, download_folder, local_files
from textgen.data.splits import SPLIT_NAMES
from textgen.data.tables import Table
from textgen.messages import Message, TextgenError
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
        raise TextgenError(
            "{name} has no download. The top of scripts/{name}.py says how to build it.", name=name
        )
    try:
        hub = _load_dataset(corpus.url, Limit(MOST_BYTES)) if corpus.url.startswith("hf:") else None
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
            name=name, reason=_reason(error), files=", ".join(corpus.files.values()),
        ) from error  # fmt: skip
    return local_files(name)


def hub_tables(name: str, limit: Limit) -> dict[str, Table]:
    """The splits of `hf:OWNER/NAME` or `hf:OWNER/NAME:CONFIG`."""
    try:
        parts = _load_dataset(name, limit)
    except _NETWORK_ERRORS as error:
        raise TextgenError(
            "Could not load {name} ({reason}). Check the name, set HF_ENDPOINT to a mirror, "
            "or give a folder made by save_to_disk.",
            name=name, reason=_reason(error),
        ) from error  # fmt: skip
    return {split: arrow.from_batches(part.to_batches, name, limit) for split, part in parts.items()}


def _reason(error: Exception) -> Message | str:
    """Our own words can be translated. The system's and the libraries' are passed on as they are."""
    if error.args and isinstance(error.args[0], Message):
        return error.args[0]
    if isinstance(error, urllib.error.HTTPError):
        return f"HTTP {error.code}"
    if isinstance(error, urllib.error.URLError):
        return Message("no connection: {cause}", cause=error.reason)
    return str(error).split("\n")[0]


def _open(url: str) -> Any:
    """`urlopen`, on a thread, because its timeout covers neither DNS nor all of a host's addresses."""
    import truststore  # some builds of Python come with no root certificates

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    answer: Future[Any] = Future()

    def connect() -> None:
        try:
            answer.set_result(urllib.request.urlopen(url, timeout=PATIENCE, context=context))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=connect, daemon=True).start()
    try:
        return answer.result(PATIENCE)
    except TimeoutError:
        raise TimeoutError(Message("no answer")) from None


def _download(url: str, sha256: str, progress: Progress | None) -> bytes:
    data = bytearray()
    with _open(url) as response:
        size = int(response.headers.get("Content-Length", 0))
        while block := response.read(1 << 16):
            data += block
            if progress:
                progress(len(data), size)
    if len(data) < size:
        raise ConnectionError(Message("the connection was cut"))
    if hashlib.sha256(data).hexdigest() != sha256:
        raise OSError(Message("wrong checksum"))
    return bytes(data)


def _load_dataset(name: str, limit: Limit) -> dict[str, Any]:
    """Each split as a `pyarrow.Table`. The `datasets` library shows progress and keeps a cache."""
    repository, _, config = name.removeprefix("hf:").partition(":")
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    import datasets

    with _hub_or_cache(repository):
        try:
            builder = datasets.load_dataset_builder(repository, config or None)
        except ValueError:
            configs = [] if datasets.config.HF_HUB_OFFLINE else datasets.get_dataset_config_names(repository)
            if not configs or config in configs or (len(configs) == 1 and not config):
                raise
            raise TextgenError(
                "Choose a part of {name}, as in hf:{name}:{first}. Its parts are: {configs}.",
                name=repository, first=configs[0], configs=", ".join(configs),
            ) from None  # fmt: skip
        _check_size(builder, Limit(limit.left))
        builder.download_and_prepare()
        parts = {str(split): part.data.table for split, part in builder.as_dataset().items()}
    splits = {SPLIT_NAMES[split]: part for split, part in parts.items() if split in SPLIT_NAMES}
    if "train" not in splits and len(parts) != 1:
        raise TextgenError("The dataset has no train split, only: {names}.", names=", ".join(parts))
    return splits if "train" in splits else {"train": next(iter(parts.values()))}


def _check_size(builder: Any, limit: Limit) -> None:
    """Go by the size that the dataset states, and by the sizes of its files."""
    import fsspec

    limit.check(builder.info.dataset_size or 0)
    for urls in (builder.config.data_files or {}).values():
        for url in urls:
            system, path = fsspec.url_to_fs(url)
            limit.spend(system.size(path))


@contextmanager
def _hub_or_cache(repository: str) -> Iterator[None]:
    """If the Hub is out of reach, have `datasets` use its cache at once: it would retry for minutes."""
    from datasets import config

    was_offline, unreachable = config.HF_HUB_OFFLINE, None
    if not was_offline:
        try:
            _open(f"{config.HF_ENDPOINT.rstrip('/')}/api/datasets/{quote(repository)}").close()
        except _NETWORK_ERRORS as error:
            # 401 may mean a private dataset, for which `datasets` may have a token.
            unreachable = None if getattr(error, "code", 0) == 401 else error
    config.HF_HUB_OFFLINE = was_offline or unreachable is not None
    config.USE_PARQUET_EXPORT = False  # it asks another host, which a mirror does not stand in for
    try:
        yield
    except TextgenError:
        raise
    except Exception as error:  # it raises many kinds, with no common base
        raise unreachable or OSError(str(error)) from error
    finally:
        config.HF_HUB_OFFLINE = was_offline


def _as_file(texts: list[str], file: str) -> bytes:
    if not file.endswith(".csv"):
        return "\n".join(texts).encode()
    out = io.StringIO()
    csv.writer(out).writerows([text] for text in ["text", *texts])
    return out.getvalue().encode()
