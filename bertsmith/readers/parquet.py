"""Streams the rows of a Parquet file, within the limits that text files have."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError, import_extra
from bertsmith.files import lines
from bertsmith.readers import data_file
from bertsmith.readers.data_file import DataFile

_BATCH_ROWS = 128
_BATCH_BYTES = 1 << 27


class Reader:
    """Reads a Parquet file. One that `is_held` in memory has the limits of a text file that is."""

    def __init__(self, file: DataFile, *, is_held: bool) -> None:
        self._parquet = import_extra("pyarrow.parquet", extra="parquet", purpose=f"Reading {file}")
        self._file = file
        self._is_held = is_held
        with self._opened() as table:
            schema = table.schema_arrow
            row_count = table.metadata.num_rows
        if is_held and row_count > data_file.MAX_LINES:
            raise data_file.too_large(file)
        self.names: list[str] = schema.names
        self.without_text = [field.name for field in schema if not _is_text(field.type)]
        self.class_names = _class_names((schema.metadata or {}).get(b"huggingface", b""))

    def read(self, columns: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Streams each row's number and its values in these columns."""
        if self._is_held:  # A first pass keeps nothing, so the limit is met before the memory's end is.
            total_characters = 0
            for _, characters in self._batches(columns):
                total_characters += characters
                if total_characters > data_file.MAX_CHARACTERS:
                    raise data_file.too_large(self._file)
        return enumerate((row for batch, _ in self._batches(columns) for row in batch.to_pylist()), 1)

    def _batches(self, columns: list[str]) -> Iterator[tuple[Any, int]]:
        """Yields each batch of rows with its number of characters."""
        first_row = 1
        with self._opened() as table:
            for group in range(table.num_row_groups):
                batch_size = _batch_rows(table.metadata.row_group(group), columns)
                for batch in table.iter_batches(batch_size, [group], columns, use_threads=False):
                    characters = sum(map(_characters, batch.columns))
                    if characters > lines.MAX_LINE_CHARACTERS:
                        self._refuse_long_rows(batch, first_row)
                    first_row += len(batch)
                    yield batch, characters

    def _refuse_long_rows(self, batch: Any, first_row: int) -> None:
        limit = lines.MAX_LINE_CHARACTERS
        for index in range(len(batch)):
            if sum(map(_characters, batch.slice(index, 1).columns)) > limit:
                problem = f"this row is longer than the limit of {limit:,} characters. Split its text."
                raise self._file.error(first_row + index, problem)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow import ArrowException

        with files.open_for_parts(self._file.path) as binary:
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
    """Returns how many rows of a group are sure to fit a batch's bytes.

    Rows may share a value that is stored once, so each can be as large as its column's dictionary.
    """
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
    """Returns the size of an array. A number counts as one, and what is not text counts by its bytes."""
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
    """Returns the class names of each column, which the `datasets` library keeps in a file's metadata."""
    try:
        features = json.loads(metadata)["info"]["features"]
        kinds = {name: kind[0] if isinstance(kind, list) else kind for name, kind in features.items()}
        names = {name: kind.get("feature", kind).get("names") for name, kind in kinds.items()}
        return {name: list(map(str, each)) for name, each in names.items() if isinstance(each, list)}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
