"""Whether the hardware has bfloat16 instructions, and so which precision a run gets."""

import contextlib
import logging
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from bertsmith.estimator.devices import Devices

logger = logging.getLogger(__name__)

Precision = Literal["float32", "bfloat16", "float16"]
CPU_INFO = Path("/proc/cpuinfo")
_AMPERE = (8, 0)


def cpu_has_bfloat16() -> bool:
    """oneDNN computes the products, and can be told to leave the newer instructions unused."""
    if re.fullmatch(
        r"SSE41|AVX2?(_VNNI)?|AVX512_CORE(_VNNI)?", os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    ):
        return False
    with contextlib.suppress(OSError):
        return bool({"avx512_bf16", "amx_bf16"}.intersection(CPU_INFO.read_text().split()))
    return False


def _has_bfloat16(devices: "Devices") -> bool:
    """On every host, since they must all compute alike."""
    import tensorflow as tf

    if devices.kind == "GPU":
        details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        here = all(each.get("compute_capability", (0, 0)) >= _AMPERE for each in details)
    else:
        here = devices.kind != "CPU" or cpu_has_bfloat16()
    return not devices.total(float(not here))[0]


def choose_precision(precision: str, devices: "Devices", *, is_asked: bool) -> str:
    """`precision`, except that bfloat16 gives way where it would be emulated, unless it was asked for."""
    if precision != "bfloat16" or _has_bfloat16(devices):
        return precision
    if not is_asked:
        return "float32"
    logger.warning("This hardware has no bfloat16 instructions, so float32 would be faster.")
    return precision
