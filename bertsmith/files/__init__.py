"""Reads and writes files: local ones with Python's library, and `gs://` and the like with `tf.io.gfile`.

TensorFlow is imported only for a path that needs it. Both kinds of path fail with `OSError`.
Three modules are imported by name: `lines`, `kinds` and `outputs`.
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
from bertsmith.files.storage import (
    exists,
    expand,
    glob,
    is_dir,
    is_rereadable,
    list_dir,
    make_dirs,
    open_binary,
    remove,
    rename,
    size,
    sync,
    walk,
)
from bertsmith.files.writing import atomic_write, exclusive, write_json, write_text
