"""Notices an NVIDIA GPU that TensorFlow passes over, so that a job does not run on its CPU in silence."""

import contextlib
import functools
import glob
import logging
import os
import re
import subprocess
import sys

logger = logging.getLogger(__name__)

_DEVICE_FILES = "/dev/nvidia[0-9]*"
_PROBE = "import tensorflow as tf; tf.config.list_physical_devices('GPU')"


def has_nvidia_gpu() -> bool:
    """One that is not hidden on purpose. A cgroup leaves the device's file there, but refuses to open it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1", "NoDevFiles"):
        return False
    for path in glob.glob(_DEVICE_FILES):
        with contextlib.suppress(OSError), open(path, "rb"):
            return True
    return False


@functools.cache
def warn_of_unusable_gpus() -> None:
    import tensorflow as tf

    if tf.config.list_physical_devices("GPU") or not has_nvidia_gpu():
        return
    # TensorFlow gives its reasons once, while starting, and names the libraries only if asked beforehand.
    verbose = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    log = subprocess.run([sys.executable, "-c", _PROBE], env=verbose, capture_output=True, text=True).stderr
    reasons = re.findall(
        r"\] (.*(?:Could not load|[Cc]annot dlopen|cuInit|cuda drivers|Ignoring visible).*)", log
    )
    reason = (
        "\n  ".join(dict.fromkeys(reasons)) or "This build of TensorFlow gives no reason, and may lack CUDA."
    )
    logger.warning(
        f"This machine has an NVIDIA GPU, but TensorFlow sees none, so this runs on the CPU:\n  {reason}\n"
        "Install CUDA's libraries with pip install '.[gpu]', and check the driver with nvidia-smi. "
        "To use the CPU on purpose, set CUDA_VISIBLE_DEVICES=-1."
    )
