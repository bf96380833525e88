import errno
import os

import numpy as np
import pytest
import tensorflow as tf

from bertsmith.formats import checkpoint
from tests.formats.models import assert_same_weights

WEIGHTS = {"a/kernel": np.arange(600, dtype=np.float32).reshape(20, 30), "global_step": np.int64(3)}


@pytest.mark.parametrize("folder", ["plain", "模型 one", "lr[1e-4]*"])
def test_a_checkpoint_reads_back_in_any_folder(folder, tmp_path):
    prefix = str(tmp_path / folder / "model.ckpt-3")
    checkpoint.write(prefix, WEIGHTS)
    assert_same_weights(checkpoint.read(prefix), WEIGHTS)
    assert checkpoint.shapes(prefix) == {"a/kernel": (20, 30), "global_step": ()}
    assert len(os.listdir(tmp_path / folder)) == 2


def test_tensorflow_finds_the_newest_checkpoint_after_its_folder_moves(tmp_path):
    prefixes = [str(tmp_path / "run" / f"model.ckpt-{step}") for step in (1, 9, 10)]
    for prefix in prefixes:
        checkpoint.write(prefix, WEIGHTS)
    checkpoint.keep_only(str(tmp_path / "run"), [9, 10])
    moved = str((tmp_path / "run").rename(tmp_path / "moved"))
    assert checkpoint.list_steps(moved) == [9, 10]
    assert tf.train.load_variable(tf.train.latest_checkpoint(moved), "global_step") == 3


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:20] + bytes([data[20] ^ 1]) + data[21:]],
    ids=["empty", "cut", "flipped"],
)
def test_damage_is_noticed(suffix, damage, tmp_path):
    checkpoint.write(prefix := str(tmp_path / "model.ckpt"), WEIGHTS)
    path = tmp_path / f"model.ckpt{suffix}"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(checkpoint.DamagedCheckpoint, match=r"model\.ckpt is damaged"):
        checkpoint.read(prefix)


def test_a_full_disk_keeps_the_old_checkpoint(tmp_path, monkeypatch):
    checkpoint.write(prefix := str(tmp_path / "model.ckpt"), WEIGHTS)

    def fail(**_):
        raise tf.errors.ResourceExhaustedError(None, None, f"x.tempstate; {os.strerror(errno.ENOSPC)}")

    monkeypatch.setattr(tf.raw_ops, "SaveV2", fail)
    with pytest.raises(OSError, match="No space") as caught:
        checkpoint.write(prefix, {"other": np.float32(1)})
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, prefix)
    assert_same_weights(checkpoint.read(prefix), WEIGHTS)
    assert len(os.listdir(tmp_path)) == 2
