"""Starts TensorFlow for a command. This changes the whole process, so the library never does it."""

import atexit
import contextlib
import ctypes
import gc
import logging
import os
import subprocess
import sys
from collections.abc import Iterator

XLA_ONEDNN_FLAG = "--xla_cpu_experimental_onednn_custom_call"
# These two are from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
# Importing and tracing make millions of objects that live on. At Python's 700, it scans them again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
# TensorFlow imports this if it can, and with it Keras and Matplotlib. No command needs them for that.
_KERAS_AT_IMPORT = "keras.src.optimizers"


def start_tensorflow(*, on_accelerator: bool = False) -> None:
    """Imports TensorFlow without its start-up noise. Set TF_CPP_MIN_LOG_LEVEL=0 to see everything."""
    if "tensorflow" in sys.modules:
        return
    tune_memory(on_accelerator=on_accelerator)
    is_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0"
    sys.modules[_KERAS_AT_IMPORT] = None  # type: ignore[assignment]
    # Its native libraries write before they read the log level.
    with _showing_stderr_only_on_failure() if is_quiet else contextlib.nullcontext():
        import tensorflow as tf

        tf.config.list_physical_devices()
    del sys.modules[_KERAS_AT_IMPORT]
    tf.debugging.disable_traceback_filtering()  # It wraps every operation that is traced.
    if is_quiet:
        tf.get_logger().setLevel(logging.ERROR)
    atexit.register(gc.freeze)  # Or Python spends a second on collecting TensorFlow's objects.


def hide_gpus() -> None:
    """Keeps TensorFlow off the GPUs, unless it has started already."""
    if "tensorflow" not in sys.modules:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def avoid_onednn() -> None:
    """Makes TensorFlow use its own kernels in the place of oneDNN's. Call it before `start_tensorflow`."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def speed_up_bfloat16() -> None:
    """Lets oneDNN compute the kernels' gradients, without which a CPU's bfloat16 instructions gain little."""
    import tensorflow as tf

    # XLA aborts at a flag that its version does not know, and at this one if its persistent cache is on.
    if tf.__version__.startswith("2.22.") and "TF_XLA_FLAGS" not in os.environ:
        os.environ.setdefault("XLA_FLAGS", f"{XLA_ONEDNN_FLAG}=true")


def tune_memory(*, on_accelerator: bool) -> None:
    _keep_freed_memory(on_accelerator)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


@contextlib.contextmanager
def _showing_stderr_only_on_failure() -> Iterator[None]:
    """Holds back standard error.

    Another process holds the text, so that it is shown even if this one aborts.
    """
    script = 'text=$(cat); [ -z "$text" ] || printf "%s\\n" "$text" >&2'
    real_stderr = os.dup(2)
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, start_new_session=True) as holder:
        assert holder.stdin
        os.dup2(holder.stdin.fileno(), 2)
        try:
            yield
            holder.kill()
        finally:
            os.dup2(real_stderr, 2)
            os.close(real_stderr)


def _keep_freed_memory(on_accelerator: bool) -> None:
    """Keeps the buffers that one step frees for the next, since returning them costs a fault a page."""
    if not on_accelerator:  # This turns on TensorFlow's own pool, and lifts its limit of 64 GB.
        os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
        os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**24))
        return
    # The threads of an accelerator's input would queue for that pool, so glibc keeps the memory instead.
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
