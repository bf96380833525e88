"""Local folders for files on their way to or from a URL. TensorFlow and ONNX Runtime see only these."""

import contextlib
import fcntl
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator

_PREFIX = "bertsmith-staging-"


@contextlib.contextmanager
def temporary_folder(parent: str | os.PathLike | None = None) -> Iterator[str]:
    """Yields a new folder, by default in TMPDIR. It first removes those that killed processes left there."""
    parent = os.fspath(parent or tempfile.gettempdir())
    for abandoned in glob.glob(os.path.join(glob.escape(parent), f"{_PREFIX}*")):
        # A folder is locked before anything is put into it, so an empty one may still have a live owner.
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if os.listdir(abandoned):
                stack.enter_context(_locked(abandoned))
                shutil.rmtree(abandoned)

    with contextlib.ExitStack() as stack:
        folder = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        with contextlib.suppress(OSError):  # Where nothing can be locked, nothing is taken for abandoned.
            stack.enter_context(_locked(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
