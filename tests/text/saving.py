"""Other ways to save a test's input."""

import io
import json
import sys

import pyarrow
import pyarrow.parquet

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["parquet", "zstd"]


def parquet(rows, features=None):
    """In row groups of two. `features` is the metadata that the `datasets` library adds."""
    table, content = pyarrow.Table.from_pylist(rows), io.BytesIO()
    if features:
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, content, row_group_size=2)
    return content.getvalue()
