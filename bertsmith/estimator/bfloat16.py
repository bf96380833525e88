"""Finds out whether the hardware has bfloat16 instructions, and so which precision a run gets."""

import contextlib
import logging
import os
import re
from pathlib import Path
from typing import Literal, Protocol

from bertsmith.errors import BertsmithError
from bertsmith.machine.runtime import XLA_ONEDNN_FLAG

logger = logging.getLogger(__name__)

Precision = Literal["float32", "bfloat16", "float16"]
CPU_INFO = Path("/proc/cpuinfo")
_AMPERE = (8, 0)

# oneDNN computes the products on a CPU. It obeys the first of these variables that has a value.
_LIMIT_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")
# Their values, by what they take away. With AVX-512 alone, oneDNN emulates bfloat16.
_LIMITS_BELOW_AVX512 = {"SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2"}
_LIMITS_BELOW_BFLOAT16 = _LIMITS_BELOW_AVX512 | {"AVX512_CORE", "AVX512_CORE_VNNI"}
_LIMITS_WITHOUT_KERNELS = {
    "bfloat16": _LIMITS_BELOW_AVX512,
    "float16": _LIMITS_BELOW_BFLOAT16 | {"AVX512_CORE_BF16"},
}


class Hardware(Protocol):
    """What is needed here of `devices.Devices`, which cannot be imported without TensorFlow."""

    @property
    def kind(self) -> str: ...

    def any(self, condition: bool) -> bool: ...


def _limit_variable() -> str:
    """Returns the name of the variable from which oneDNN takes its limit on instructions."""
    return next(filter(os.environ.get, _LIMIT_VARIABLES), _LIMIT_VARIABLES[0])


def _instruction_limit() -> str:
    return os.environ.get(_limit_variable(), "").upper()


def cpu_has_bfloat16() -> bool:
    """Returns whether the processor has bfloat16 instructions that the user has not ruled out."""
    if os.environ.get("BERTSMITH_CPU_BFLOAT16") == "0" or _instruction_limit() in _LIMITS_BELOW_BFLOAT16:
        return False
    with contextlib.suppress(OSError):
        return bool({"avx512_bf16", "amx_bf16"}.intersection(CPU_INFO.read_text().split()))
    return False


def onednn_lacks(precision: str | None) -> bool:
    """Returns whether the user's limit on instructions leaves oneDNN without kernels for this type.

    TensorFlow and XLA do not read that limit. They look at the processor, hand oneDNN a product that it
    cannot compute, and do not catch its exception, so the process aborts.
    """
    return _instruction_limit() in _LIMITS_WITHOUT_KERNELS.get(precision or "", ())


def check_onednn(precision: str, devices: Hardware, *, is_compiled: bool) -> None:
    """Raises an error where training in this type would abort the process. See `onednn_lacks`."""
    if devices.kind != "CPU" or not onednn_lacks(precision):
        return
    from tensorflow.python.util import _pywrap_util_port

    if is_compiled:
        uses_onednn = re.search(rf"{XLA_ONEDNN_FLAG}(?!=(false|0))", os.environ.get("XLA_FLAGS", ""))
        way_around = f"take {XLA_ONEDNN_FLAG} out of XLA_FLAGS"
    else:
        uses_onednn = _pywrap_util_port.IsMklEnabled()
        way_around = "set TF_ENABLE_ONEDNN_OPTS=0"
    if uses_onednn:
        variable = _limit_variable()
        raise BertsmithError(
            f"With {variable}={os.environ[variable]}, oneDNN cannot compute in {precision}. Before Python "
            f"starts, unset that variable or {way_around}. Or train with `precision`=float32."
        )


def _has_bfloat16(devices: Hardware) -> bool:
    """Returns whether every host has it, since they must all compute alike."""
    import tensorflow as tf

    if devices.kind == "GPU":
        details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        here = all(each.get("compute_capability", (0, 0)) >= _AMPERE for each in details)
    else:
        here = devices.kind != "CPU" or cpu_has_bfloat16()
    return not devices.any(not here)


def choose_precision(precision: Precision, devices: Hardware, *, is_asked: bool) -> Precision:
    """Returns `precision`, or float32 where bfloat16 would be emulated and the user did not ask for it."""
    if precision != "bfloat16" or _has_bfloat16(devices):
        return precision
    if not is_asked:
        return "float32"
    logger.warning("This hardware has no bfloat16 instructions, so float32 would be faster.")
    return precision
