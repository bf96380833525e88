"""Notices a GPU that TensorFlow passes over or was not built for, so that no job is slow in silence."""

import contextlib
import functools
import glob
import logging
import os
import re
import subprocess
import sys

from bertsmith.errors import BertsmithError

logger = logging.getLogger(__name__)

DEVICE_FILES = "/dev/nvidia[0-9]*"
# The last is a count, and the only one that Slurm sets however its GPUs are configured.
_GRANTS = ("CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE")
_NEWEST_BUILT_CAPABILITY = (9, 0)  # This is that of TensorFlow 2.22, the newest that we accept.
PROBE = "import sys, tensorflow as tf; sys.exit(not tf.config.list_physical_devices('GPU'))"


def _are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1", "NoDevFiles")


def has_nvidia_gpu() -> bool:
    """Returns whether there is a GPU that is not hidden on purpose.

    Its file is opened, because a cgroup leaves that in place and only refuses to open it.
    """
    if _are_hidden():
        return False
    for path in glob.glob(DEVICE_FILES):
        with contextlib.suppress(OSError), open(path, "rb"):
            return True
    return False


@functools.cache
def check_gpus(*, before_a_script: bool = False) -> None:
    """Stops a job that was given GPUs and finds none. A GPU that only lies in the machine gets a warning.

    A script may yet choose its GPUs, which it cannot do once TensorFlow has looked for them in this process.
    """
    grants = (f"{name}={os.environ[name]}" for name in _GRANTS if os.environ.get(name))
    grant = next((each for each in grants if each != "SLURM_GPUS_ON_NODE=0"), None)
    if _are_hidden() or not (grant or has_nvidia_gpu()):
        return
    if not before_a_script:
        import tensorflow as tf

        if tf.config.list_physical_devices("GPU"):
            return
    # TensorFlow gives its reasons once, while starting, and names the libraries only if asked beforehand.
    verbose = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    probe = subprocess.run([sys.executable, "-c", PROBE], env=verbose, capture_output=True, text=True)
    if before_a_script and probe.returncode == 0:
        return
    reasons = re.findall(
        r"\] (.*(?:Could not load|[Cc]annot dlopen|cuInit|cuda drivers|Ignoring visible).*)", probe.stderr
    )
    reason = (
        "\n  ".join(dict.fromkeys(reasons)) or "This build of TensorFlow gives no reason, and may lack CUDA."
    )
    advice = (
        f"\n  {reason}\nInstall CUDA's libraries with pip install '.[gpu]', and check the driver with "
        "nvidia-smi. To use the CPU on purpose, set CUDA_VISIBLE_DEVICES=-1."
    )
    if grant:
        raise BertsmithError(f"This job was given GPUs ({grant}), but TensorFlow sees none:{advice}")
    logger.warning(
        f"This machine has an NVIDIA GPU, but TensorFlow sees none, so this runs on the CPU:{advice}"
    )


def warn_if_newer_than_the_build(gpus: list) -> None:
    """TensorFlow has a warning of its own, but it is hidden with the rest of its start-up messages."""
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, gpus)
    newest = max((each.get("compute_capability", (0, 0)) for each in details), default=(0, 0))
    if newest > _NEWEST_BUILT_CAPABILITY:
        logger.warning(
            f"TensorFlow {tf.__version__} has no machine code for a GPU of compute capability "
            f"{newest[0]}.{newest[1]}. The driver will compile it, which can take half an hour. To pay that "
            "only once, set CUDA_CACHE_PATH to a folder that is kept, and CUDA_CACHE_MAXSIZE=4294967296."
        )
