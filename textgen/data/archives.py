"""Open folders and archives, without taking in more than the size limit."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from textgen.messages import TextgenError

MOST_BYTES = 1_000_000_000
_COMPRESSED: dict[str, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
SUFFIXES = (".zip", ".tar", *_COMPRESSED)
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_DEEPEST = 3  # archives inside each other
_ENTRY = 100  # bytes charged for each member of a zip file, so that empty ones count too
_CLUTTER = re.compile(
    r"\..*[^.]|~\$.*|thumbs\.db|desktop\.ini|__macosx|__pycache__"
    r"|dataset_(info|infos|dict)\.json|state\.json|cache-\w+\.arrow",  # from `save_to_disk`
    re.IGNORECASE,
)


class Limit:
    """The bytes that may still be read."""

    def __init__(self, most: int) -> None:
        self.most = self.left = most

    def check(self, size: int) -> None:
        if size > self.left:
            raise TextgenError(
                "There is too much to read: the limit is {limit:,g} MB, unpacked. Use a part of the text.",
                limit=self.most / 10**6,
            )

    def spend(self, size: int) -> None:
        self.check(size)
        self.left -= size

    def read(self, stream: IO[bytes] | io.BufferedIOBase) -> bytes:
        data = io.BytesIO()
        while block := stream.read(1 << 20):
            self.spend(data.write(block))
        return data.getvalue()


@dataclass(eq=False)
class File:
    path: PurePosixPath  # starts with the file, folder or archive that the user named
    data: bytes

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()


def files_in(root: Path, limit: Limit) -> list[File]:
    """A file, or all that a folder or archive holds, in order of name."""
    files: list[File] = []
    try:
        paths = list(_walk(root))
        limit.check(sum(path.stat().st_size for path in paths if path.suffix.lower() not in SUFFIXES))
        for path in paths:
            name = PurePosixPath(root.name or "folder", *path.relative_to(root).parts)
            with path.open("rb") as stream:
                if path.suffix.lower() in SUFFIXES:
                    files += _unpack(name, stream, limit, depth=1)
                else:
                    files.append(File(name, limit.read(stream)))
    except OSError as error:
        raise TextgenError(
            "Could not read {name}: {reason}.", name=error.filename or root.name, reason=error.strerror
        ) from error
    if not files:
        raise TextgenError("{name} holds no files.", name=root.name)
    return files


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not _CLUTTER.fullmatch(child.name):
            yield from _walk(child)


def _unpack(path: PurePosixPath, stream: IO[bytes], limit: Limit, depth: int) -> Iterator[File]:
    try:
        members = sorted(_members(path, stream, limit), key=lambda member: member.path)
    except (*DAMAGE, tarfile.TarError):
        raise TextgenError(
            "{name} could not be unpacked: it is damaged, or has a password.", name=path.name
        ) from None
    for member in members:
        if member.suffix in SUFFIXES and depth <= _DEEPEST:
            yield from _unpack(member.path, io.BytesIO(member.data), limit, depth + 1)
        else:
            yield member


def _members(path: PurePosixPath, stream: IO[bytes], limit: Limit) -> Iterator[File]:
    """What one archive holds. Nothing is written to disk, so a member's name can do no harm."""
    suffix, inside = path.suffix.lower(), path.with_suffix("")
    if suffix == ".zip":
        with zipfile.ZipFile(stream) as archive:
            for entry in archive.infolist():
                limit.spend(_ENTRY)
                if not entry.is_dir() and _is_wanted(entry.filename):
                    check_zipped(entry, limit)
                    yield File(inside / entry.filename, limit.read(archive.open(entry)))
    elif suffix in (".tar", ".tgz") or inside.suffix.lower() == ".tar":
        whole = limit.read(_COMPRESSED[suffix](stream) if suffix in _COMPRESSED else stream)
        with tarfile.open(fileobj=io.BytesIO(whole), mode="r:") as tar:
            for member in tar:
                if member.isfile() and not member.issparse() and _is_wanted(member.name):
                    start = member.offset_data
                    yield File(inside / member.name, whole[start : start + member.size])
    else:
        yield File(inside, limit.read(_COMPRESSED[suffix](stream)))


def check_zipped(entry: zipfile.ZipInfo, limit: Limit) -> None:
    limit.check(entry.file_size)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # `zipfile` unpacks the rarer methods in one go, whatever size the entry claims to have.
        raise TextgenError(
            "{name} is zipped by an unusual method. Unzip it, or zip it the usual way.", name=entry.filename
        )


def _is_wanted(name: str) -> bool:
    return not any(map(_CLUTTER.fullmatch, name.split("/")))
