"""Reads and writes files: local ones with Python's library, and those at URLs through `fsspec`.

Both kinds of path fail with `OSError`. Three modules are imported by name: `lines`, `kinds` and `outputs`.
"""

from bertsmith.files.paths import absolute, as_path, as_path_list, hidden_beside, is_remote, split_list
from bertsmith.files.reading import (
    read_bytes,
    read_dispensable_json,
    read_json,
    read_text,
    read_versioned_json,
    sha256,
)
from bertsmith.files.remote.listings import listing_once
from bertsmith.files.staging import temporary_folder
from bertsmith.files.storage import (
    Stamp,
    download,
    exists,
    expand,
    for_each,
    glob,
    is_dir,
    is_rereadable,
    list_dir,
    local_copy,
    make_dirs,
    open_binary,
    open_for_parts,
    open_local_output,
    remove,
    rename,
    size,
    stamp,
    sync,
    upload,
    walk,
)
from bertsmith.files.writing import atomic_write, exclusive, write_bytes, write_json, write_text
