"""What a run's machine is, and how much of its memory has been used."""

import contextlib
import os
import platform
import re
import resource
from pathlib import Path

import tensorflow as tf

from bertsmith.estimator.devices import Devices
from bertsmith.machine.workers import usable_cpus


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def describe(devices: Devices) -> dict[str, str]:
    processor = platform.machine()
    with contextlib.suppress(OSError, IndexError):  # Linux names the model, and Python does not.
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    gpus = ", ".join(sorted({each.get("device_name", "unknown") for each in details}))
    return {
        "devices": f"{devices} ({gpus})" if gpus else str(devices),
        "processor": f"{usable_cpus()} × {processor}",
        "memory": f"{memory_bytes() / 1e9:,.0f} GB",
        "host": platform.node(),
    }


def peak_bytes() -> dict[str, int]:
    """Returns the peak memory of this process, and of its fullest GPU if it has any."""
    unit = 1 if platform.system() == "Darwin" else 1024
    peaks = {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}
    with contextlib.suppress(OSError, IndexError):  # On Linux that starts at the peak of the parent process.
        peaks["memory"] = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * unit
    gpus = [f"GPU:{index}" for index, _ in enumerate(tf.config.get_visible_devices("GPU"))]
    used = [tf.config.experimental.get_memory_info(gpu)["peak"] for gpu in gpus]
    if used:
        peaks["gpu_memory"] = max(used)
    return peaks
