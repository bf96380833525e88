"""Starts TensorFlow for a command. This changes the whole process, so the library never does it."""

import ctypes
import gc
import logging
import os
import sys
import tempfile

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# Importing and tracing make millions of objects that live on. At Python's 700, it scans them again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def start_tensorflow() -> None:
    """Imports TensorFlow without its start-up noise. Set TF_CPP_MIN_LOG_LEVEL=0 to see everything."""
    if "tensorflow" in sys.modules:
        return
    _keep_freed_memory()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return
    # Its native libraries write to the descriptor before they read the log level.
    real_stderr = os.dup(2)
    try:
        with tempfile.TemporaryFile() as noise:
            os.dup2(noise.fileno(), 2)
            import tensorflow as tf

            tf.config.list_physical_devices()
    finally:
        os.dup2(real_stderr, 2)
        os.close(real_stderr)
    tf.get_logger().setLevel(logging.ERROR)


def _keep_freed_memory() -> None:
    """A step frees its buffers and the next asks for them again. Returning them costs a fault a page."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)
