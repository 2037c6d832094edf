"""Parquet and Arrow tables. A small file can stand for a vast text, so all is measured first."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from textgen.data.archives import File, Limit
from textgen.data.records import by_column, cells
from textgen.data.tables import PEEK, Table
from textgen.messages import TextgenError

_BATCH = 4096  # rows turned into Python's strings at a time
# In Arrow's format a compressed buffer starts with its true length, then zstd's or LZ4's signature.
_COMPRESSED_BUFFER = re.compile(rb"\0\0(?:\x28\xb5\x2f\xfd|\x04\x22\x4d\x18)")


def from_arrow(file: File, limit: Limit) -> Table:
    """Parquet, or either of Arrow's layouts."""
    import pyarrow

    def batches() -> Iterator[Any]:
        try:
            for batch in (_parquet_batches if file.suffix == ".parquet" else _ipc_batches)(file.data, limit):
                batch.validate(full=True)
                yield batch
        except (pyarrow.ArrowException, OSError, UnicodeError):
            raise TextgenError(
                "{name} is damaged, or is not a Parquet or Arrow file.", name=file.name
            ) from None

    return from_batches(batches, file.name, limit)


def from_batches(batches: Callable[[], Iterable[Any]], name: str, limit: Limit) -> Table:
    """Wrap `pyarrow.RecordBatch`es. Rows are measured before they are turned into Python's strings."""

    def found(batch: Any, fields: Iterable[int], unpacked: Limit) -> Iterator[tuple[str, str]]:
        for i in fields:
            if _is_plain((array := batch.column(i)).type):
                unpacked.spend(_unpacked_size(array))
                for start in range(0, len(array), _BATCH):
                    for value in array.slice(start, _BATCH).to_pylist():
                        yield from cells(value, batch.schema.names[i])

    fields: list[str] = []
    first_cells: list[tuple[str, str]] = []
    rows, unpacked = 0, Limit(limit.most)
    for batch in batches():
        fields = batch.schema.names
        first_cells += found(batch.slice(0, PEEK), range(len(fields)), unpacked)
        if (rows := rows + len(batch)) >= PEEK:
            break
    samples = by_column(first_cells)
    # A column may be empty in the first rows.
    samples |= {field: [] for field in fields if not any(_is_under(path, field) for path in samples)}
    columns = list(samples)

    def read_column(index: int) -> Iterator[str]:
        holding = [i for i, field in enumerate(fields) if _is_under(columns[index], field)]
        unpacked = Limit(limit.most)
        for batch in batches():
            yield from (text for path, text in found(batch, holding, unpacked) if path == columns[index])

    return Table(name, columns, list(samples.values()), read_column)


def _is_under(path: str, field: str) -> bool:
    return path == field or path.startswith(field + ".")


def _parquet_batches(data: bytes, limit: Limit) -> Iterator[Any]:
    import pyarrow.parquet

    about = pyarrow.parquet.read_metadata(pyarrow.BufferReader(data))
    unpacked = Limit(limit.most)
    for group in range(about.num_row_groups):
        chunks = list(map(about.row_group(group).column, range(about.num_columns)))
        for i, chunk in enumerate(chunks):
            fixed_length = max(1, about.schema.column(i).length)
            unpacked.spend(max(chunk.total_uncompressed_size, chunk.num_values * fixed_length))
        # As a dictionary, a repeated string stays one copy. Delta pages cannot be read like that,
        # so they come a few rows at a time: no string is longer than its chunk.
        delta = [chunk for chunk in chunks if any("_BYTE_ARRAY" in each for each in chunk.encodings)]
        rows = limit.most // (1 + sum(chunk.total_uncompressed_size for chunk in delta))
        as_dictionary = [chunk.path_in_schema for chunk in chunks if chunk not in delta]
        file = pyarrow.parquet.ParquetFile(
            pyarrow.BufferReader(data), metadata=about, read_dictionary=as_dictionary
        )
        yield from file.iter_batches(max(1, min(rows, about.num_rows)), row_groups=[group])


def _ipc_batches(data: bytes, limit: Limit) -> Iterator[Any]:
    import pyarrow

    starts = (found.start() - 6 for found in _COMPRESSED_BUFFER.finditer(data))
    limit.check(sum(int.from_bytes(data[start : start + 6], "little") for start in starts if start % 8 == 0))
    if data.startswith(b"ARROW1"):
        file = pyarrow.ipc.open_file(data)
        yield from map(file.get_batch, range(file.num_record_batches))
    else:
        yield from pyarrow.ipc.open_stream(data)


def _is_plain(kind: Any) -> bool:
    """Whether an Arrow type is made only of strings, numbers, lists and records."""
    name = re.split(r"[<\d]", str(kind))[0]
    if name in ("struct", "list", "large_list", "fixed_size_list"):
        return all(_is_plain(kind.field(i).type) for i in range(kind.num_fields))
    if name == "dictionary":
        return not kind.value_type.num_fields and _is_plain(kind.value_type)
    return not kind.num_fields and not name.startswith(("extension", "timestamp", "date", "time", "duration"))


def _unpacked_size(array: Any) -> int:
    """About how many bytes an array would take with each repeated string written out."""
    name = str(array.type)
    if name.startswith("struct"):
        return len(array) + sum(map(_unpacked_size, array.flatten()))
    if array.type.num_fields:  # lists
        return len(array) + _unpacked_size(array.flatten())
    if name.startswith("dictionary"):
        chosen = array.indices.drop_null().to_numpy()
        return len(array) + int(_lengths(array.dictionary)[chosen].sum())
    return len(array) + int(_lengths(array).sum())


def _lengths(array: Any) -> Any:
    import pyarrow.compute

    name = str(array.type)
    if name.endswith("_view") and len(array):  # each view is four numbers, of which the first is its length
        return np.frombuffer(array.buffers()[1], np.uint32)[4 * array.offset :: 4][: len(array)]
    if "string" in name or "binary" in name:
        return pyarrow.compute.binary_length(array).fill_null(0).to_numpy()
    return np.broadcast_to(0, len(array))
