"""Streams the rows of a Parquet file, within the limits that text files have."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError, import_extra
from bertsmith.readers import data_file, lines
from bertsmith.readers.data_file import DataFile

_BATCH_ROWS, _BATCH_BYTES = 128, 1 << 27


class Reader:
    def __init__(self, file: DataFile, *, is_held: bool) -> None:
        self._parquet = import_extra("pyarrow.parquet", extra="parquet", purpose=f"Reading {file}")
        self._file, self._is_held = file, is_held
        with self._opened() as table:
            schema, count = table.schema_arrow, table.metadata.num_rows
        if is_held and count > data_file.MAX_LINES:
            raise data_file.too_large(file)
        self.names: list[str] = schema.names
        self.without_text = [field.name for field in schema if not _is_text(field.type)]
        self.class_names = _class_names((schema.metadata or {}).get(b"huggingface", b""))

    def read(self, columns: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        if self._is_held:  # A first pass keeps nothing, so the limit is met before the memory's end is.
            characters = 0
            for _, size in self._batches(columns):
                if (characters := characters + size) > data_file.MAX_CHARACTERS:
                    raise data_file.too_large(self._file)
        return enumerate((row for batch, _ in self._batches(columns) for row in batch.to_pylist()), 1)

    def _batches(self, columns: list[str]) -> Iterator[tuple[Any, int]]:
        """Each with its number of characters."""
        first, limit = 1, lines.MAX_LINE_CHARACTERS
        with self._opened() as table:
            for group in range(table.num_row_groups):
                rows = _batch_rows(table.metadata.row_group(group), columns)
                for batch in table.iter_batches(rows, [group], columns, use_threads=False):
                    if (size := sum(map(_characters, batch.columns))) > limit:
                        for index in range(len(batch)):
                            if sum(map(_characters, batch.slice(index, 1).columns)) > limit:
                                problem = f"this row is longer than the limit of {limit:,} characters."
                                raise self._file.error(first + index, f"{problem} Split its text.")
                    first += len(batch)
                    yield batch, size

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow import ArrowException

        with files.open_binary(self._file.path) as binary:
            try:
                # Without these two, a whole row group is held at once, and one may be gigabytes.
                yield self._parquet.ParquetFile(binary, pre_buffer=False, buffer_size=1 << 20)
            except MemoryError:
                raise BertsmithError(
                    f"{self._file} has rows too large for the memory. The limit is "
                    f"{lines.MAX_LINE_CHARACTERS:,} characters a row. Split their texts."
                ) from None
            except (ArrowException, OSError, UnicodeDecodeError) as error:
                if getattr(error, "errno", None):
                    raise
                raise BertsmithError(
                    f"{self._file} is damaged or cut off ({str(error).strip()}). Copy or download it again."
                ) from None


def _batch_rows(group: Any, columns: list[str]) -> int:
    """Rows may share a value that is stored once, so each can be as large as its column's dictionary."""
    row_bytes = 1.0
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.path_in_schema in columns or chunk.path_in_schema.partition(".")[0] in columns:
            share = 1 / max(group.num_rows, 1)
            if chunk.has_dictionary_page:
                stored = chunk.data_page_offset - chunk.dictionary_page_offset
                share = max(share, stored / max(chunk.total_compressed_size, 1))
            row_bytes += share * chunk.total_uncompressed_size
    return min(max(int(_BATCH_BYTES / row_bytes), 1), _BATCH_ROWS)


def _is_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string")


def _characters(values: Any) -> int:
    """A number counts as one, and what is neither that nor text counts by its bytes."""
    from pyarrow import compute, types

    if _is_text(values.type):
        return compute.utf8_length(values).sum().as_py() or 0
    if types.is_dictionary(values.type):
        return _characters(values.dictionary_decode())
    if types.is_struct(values.type):
        return sum(map(_characters, values.flatten()))
    if types.is_list(values.type) or types.is_large_list(values.type):
        return _characters(values.flatten())
    return len(values) if types.is_primitive(values.type) else values.nbytes


def _class_names(metadata: bytes) -> dict[str, list[str]]:
    """The `datasets` library stores a class as a number, and the names in the file's metadata."""
    try:
        features = json.loads(metadata)["info"]["features"]
        kinds = {name: kind[0] if isinstance(kind, list) else kind for name, kind in features.items()}
        names = {name: kind.get("feature", kind).get("names") for name, kind in kinds.items()}
        return {name: list(map(str, each)) for name, each in names.items() if isinstance(each, list)}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
