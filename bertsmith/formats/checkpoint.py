"""Name-based TensorFlow checkpoints, which TensorFlow 1.15 reads too.

A checkpoint exists once `PREFIX.index` does, so that file is written last and removed first.
"""

import contextlib
import errno
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError

STEP = "global_step"
BEST_FOLDER = "best"
INDEX_SUFFIX = ".index"
DATA_SUFFIX = ".data-00000-of-00001"
SUFFIX = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
LOCAL_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)
# TensorFlow's reader gives every failure the same type. These are its words for bytes that are wrong or gone.
_DAMAGE = re.compile(r"sstable|corrupt|checksum|less bytes|no such file|not found|bad block", re.IGNORECASE)
# These count the steps of optimizers and of loss scaling, or are Adafactor's oddly shaped slots.
_TRAINING_STATE = re.compile(
    r"optimizer/.*|(.*/)?(global_step|beta[12]_power|(current_)?loss_scale|(good|bad)_steps|adafactor_v[rc])(_\d+)?"
)


class DamagedCheckpoint(BertsmithError):
    """A checkpoint's files are cut off, changed or incomplete."""


def without_training_state(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """Returns the names of the model's own weights among all that a checkpoint holds."""
    names = []
    for name, shape in shapes.items():
        # An optimizer's slot is named `WEIGHT/SLOT`, and has its weight's shape.
        parent, _, _ = name.rpartition("/")
        is_slot = shapes.get(parent) == shape
        if not is_slot and not _TRAINING_STATE.fullmatch(name):
            names.append(name)
    return names


@contextlib.contextmanager
def tensorflow_write_errors(path: str) -> Iterator[None]:
    """Turns TensorFlow's failure to write `path` into the `OSError` that Python would have raised."""
    import tensorflow as tf

    try:
        yield
    except tf.errors.OpError as error:
        for code in _DISK_ERRORS:
            if os.strerror(code) in error.message:
                raise OSError(code, os.strerror(code), path) from error
        raise OSError(errno.EIO, error.message, path) from error


def on_local_cpu() -> contextlib.AbstractContextManager:
    """Keeps operations and new variables on this machine's processor."""
    import tensorflow as tf

    # Beside a remote TPU, plain CPU:0 is its host's, which has other disks and returns before it has written.
    has_local_cpu = any(cpu.name == LOCAL_CPU for cpu in tf.config.list_logical_devices("CPU"))
    return tf.device(LOCAL_CPU if has_local_cpu else "CPU:0")


def write(prefix: str, weights: Mapping[str, Any]) -> None:
    """Saves arrays, tensors or variables by name. A failure leaves nothing behind."""
    import tensorflow as tf

    folder, name = os.path.split(prefix)
    if files.is_remote(prefix):
        with files.temporary_folder() as staging:
            write(os.path.join(staging, name), weights)
            upload(os.path.join(staging, name), prefix)
        return

    # One scratch folder serves every step, so that a save clears away what a killed one left.
    name_without_step = re.sub(r"-[0-9]+$", "", name)
    scratch = os.path.join(folder, f".{name_without_step}.partial")
    partial = os.path.join(scratch, name)
    files.remove(scratch)
    files.make_dirs(scratch)
    try:
        with tensorflow_write_errors(prefix), on_local_cpu():
            tensors = [tf.convert_to_tensor(value) for value in weights.values()]
            tf.raw_ops.SaveV2(
                prefix=partial,
                tensor_names=list(weights),
                shape_and_slices=[""] * len(weights),
                tensors=tensors,
            )
        for suffix in (DATA_SUFFIX, INDEX_SUFFIX):
            files.sync(partial + suffix)
        remove(prefix)
        for suffix in (DATA_SUFFIX, INDEX_SUFFIX):
            files.rename(partial + suffix, prefix + suffix)
    finally:
        files.remove(scratch)


def upload(local_prefix: str, prefix: str) -> None:
    """Copies a checkpoint that `write` has made to a URL."""
    remove(prefix)
    for suffix in (DATA_SUFFIX, INDEX_SUFFIX):
        files.upload(local_prefix + suffix, prefix + suffix)


@contextlib.contextmanager
def _local_prefix(prefix: str, *, with_values: bool) -> Iterator[str]:
    """Yields a prefix under which TensorFlow can read the checkpoint."""
    folder, name = os.path.split(prefix)
    if files.is_remote(prefix):
        with files.temporary_folder() as staging:
            for file_name in [name + INDEX_SUFFIX, *(_data_files(prefix) if with_values else [])]:
                files.download(os.path.join(folder, file_name), os.path.join(staging, file_name))
            yield os.path.join(staging, name)
        return

    files.open_binary(prefix + INDEX_SUFFIX).close()  # A missing or forbidden file is not a damaged one.
    if re.search(r"[*?\[\\]", folder):  # TensorFlow would take the folder's name for a pattern.
        with files.temporary_folder() as staging:
            link = os.path.join(staging, "folder")
            os.symlink(os.path.abspath(folder), link)
            yield os.path.join(link, name)
    else:
        yield prefix


def _data_files(prefix: str) -> list[str]:
    folder, name = os.path.split(prefix)
    if files.exists(prefix + DATA_SUFFIX):  # This is the usual case, and a web server lists no folder.
        return [name + DATA_SUFFIX]
    return [entry for entry in files.list_dir(folder) if entry.startswith(f"{name}.data-")]


@contextlib.contextmanager
def _reader(prefix: str, *, with_values: bool) -> Iterator[Any]:
    """Yields TensorFlow's reader, and turns its failures into `DamagedCheckpoint` or `OSError`."""
    import tensorflow as tf

    with _local_prefix(prefix, with_values=with_values) as path:
        try:
            yield tf.compat.v1.train.NewCheckpointReader(path)
        except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
            reason = str(error).splitlines()[0].replace(path, prefix).rstrip(".")
            # TensorFlow suggests corruption for any failure to read the index, and then gives the real cause.
            _, _, cause = str(error).replace(path, "").rpartition("format changes")
            if not _DAMAGE.search(cause):
                raise OSError(errno.EIO, reason, prefix) from error
            raise DamagedCheckpoint(
                f"The checkpoint {prefix} is damaged ({reason}). Copy its files again, or use another one."
            ) from error


def shapes(prefix: str) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each tensor in a checkpoint, without reading any."""
    with _reader(prefix, with_values=False) as reader:
        return {name: tuple(shape) for name, shape in sorted(reader.get_variable_to_shape_map().items())}


def read(prefix: str, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
    """Reads the named tensors, or all of them. TensorFlow checks each against its checksum."""
    with _reader(prefix, with_values=True) as reader:
        wanted = sorted(reader.get_variable_to_shape_map()) if names is None else names
        return {name: np.asarray(reader.get_tensor(name)) for name in wanted}


def remove(prefix: str) -> None:
    """Removes a checkpoint's files, if they are there."""
    folder, name = os.path.split(prefix)
    files.remove(prefix + INDEX_SUFFIX)
    for entry in files.list_dir(folder):
        if entry != name and SUFFIX.sub("", entry) == name:
            files.remove(os.path.join(folder, entry))


def remove_all(folder: str) -> None:
    """Removes a folder's numbered checkpoints, and the folder too if that was all."""
    for step in list_steps(folder):
        remove(prefix_at(folder, step))
    files.remove(os.path.join(folder, "checkpoint"))
    if not files.list_dir(folder):
        files.remove(folder)


def prefix_at(folder: str, step: int) -> str:
    return os.path.join(folder, f"model.ckpt-{step}")


def list_steps(folder: str) -> list[int]:
    """Returns each N, in ascending order, for which the folder holds `model.ckpt-N`."""
    matches = (re.fullmatch(r"model\.ckpt-(\d+)\.index", entry) for entry in files.list_dir(folder))
    return sorted(int(match[1]) for match in matches if match)


def last_step(folder: str) -> int:
    """Returns the step of the folder's newest checkpoint, or 0 if it has none."""
    return max(list_steps(folder), default=0)


def keep_only(folder: str, steps: list[int]) -> None:
    """Lists these checkpoints for `tf.train.latest_checkpoint`, newest last, and then removes the others."""
    lines = [f'model_checkpoint_path: "model.ckpt-{steps[-1]}"\n']
    lines += [f'all_model_checkpoint_paths: "model.ckpt-{step}"\n' for step in steps]
    files.write_text(os.path.join(folder, "checkpoint"), "".join(lines))
    for step in set(list_steps(folder)) - set(steps):
        remove(prefix_at(folder, step))
