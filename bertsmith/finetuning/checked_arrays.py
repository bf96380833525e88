"""Arrays in files that carry their own checksum, so that a damaged one is never used."""

import contextlib
import hashlib
import io

import numpy as np

from bertsmith import files

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def write_array(path: str, array: np.ndarray) -> None:
    """Writes an .npy file, followed by the SHA-256 of its bytes. NumPy's own reader passes over that."""
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    with files.atomic_write(path) as file:
        file.write(buffer.getbuffer())
        file.write(hashlib.sha256(buffer.getbuffer()).digest())


def read_array(path: str) -> np.ndarray | None:
    """Returns None if the file is absent, or if no checksum vouches for it."""
    with contextlib.suppress(FileNotFoundError):
        content = files.read_bytes(path)
        array_bytes = content[:-_CHECKSUM_BYTES]
        if hashlib.sha256(array_bytes).digest() == content[-_CHECKSUM_BYTES:]:
            return np.load(io.BytesIO(array_bytes), allow_pickle=False)
    return None
