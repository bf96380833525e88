"""What a GPU does differently. The CPU takes its code paths here, and its lack of memory is simulated."""

import json
import signal
from functools import partial
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.estimator import devices
from bertsmith.estimator.inference import Inference
from bertsmith.estimator.step import TrainStep, next_split, traced
from bertsmith.execution import context
from bertsmith.execution.weights import using_weights
from bertsmith.model import attention
from bertsmith.model.architecture import all_shapes
from bertsmith.model.networks import network_for
from bertsmith.text.batches import Batching, Row
from bertsmith.text.framing import Framed
from tests.estimator.test_devices import start_workers
from tests.estimator.test_gpus import config_of
from tests.finetuning import samples
from tests.formats.models import save_run
from tests.pretraining import support
from tests.pretraining.conftest import pretrain  # noqa: F401


def act_as_a_gpu(patch=None, *, fits=lambda model: True):
    """Returns the list in which each trial notes its parts and whether attention is in blocks."""
    patch = patch or pytest.MonkeyPatch()
    trials = []

    def try_out(self, batch, real=TrainStep.try_out):
        trials.append((self._model.config.gradient_accumulation_steps, self._model.in_blocks))
        if not fits(self._model):
            raise tf.errors.ResourceExhaustedError(None, None, "OOM")
        real(self, batch)

    patch.setattr(devices.Devices, "is_gpu", True)
    patch.setattr(devices.Devices, "is_accelerator", True)
    patch.setattr(TrainStep, "try_out", try_out)
    return trials


def in_four_parts(model):
    return model.config.gradient_accumulation_steps >= 4


def stored_parts(run):
    return json.loads((run / "run.json").read_text())["settings"]["gradient_accumulation_steps"]


def test_a_batch_that_does_not_fit_is_split_and_a_resume_keeps_the_split(pretrain, tmp_path, monkeypatch):  # noqa: F811
    pretrain(output_dir=tmp_path / "by_hand", gradient_accumulation_steps=4, schedule="wsd")
    trials = act_as_a_gpu(monkeypatch, fits=in_four_parts)
    flags = {"schedule": "wsd", "save_checkpoints_steps": 3}
    assert "each batch is computed in 4 parts" in pretrain(**flags).err
    assert trials == [(1, False), (2, False), (4, False)] and stored_parts(tmp_path / "run") == 4

    # With dropout, other parts would give other weights. The second machine has room for the whole batch.
    for step in support.checkpoint.list_steps(str(tmp_path / "run"))[1:]:
        support.checkpoint.remove(f"{tmp_path}/run/model.ckpt-{step}")
    monkeypatch.undo()
    assert "Resuming at step 3" in pretrain(**flags).err
    support.assert_same_weights(support.weights(tmp_path / "run"), support.weights(tmp_path / "by_hand"))


def test_parts_that_the_user_gave_are_left_alone(pretrain, tmp_path, monkeypatch):  # noqa: F811
    trials = act_as_a_gpu(monkeypatch, fits=in_four_parts)
    pretrain(gradient_accumulation_steps=2)
    assert not trials and stored_parts(tmp_path / "run") == 2


def test_parts_that_were_chosen_give_way_to_another_batch_size(pretrain, tmp_path, monkeypatch):  # noqa: F811
    act_as_a_gpu(monkeypatch, fits=in_four_parts)
    pretrain()
    pretrain(train_batch_size=6, num_train_steps=8)
    assert stored_parts(tmp_path / "run") == 6


@pytest.mark.parametrize(
    ("fits", "expected"),
    [
        (lambda model: True, [(1, False)]),
        (lambda model: model.in_blocks, [(1, False), (2, False), (4, False), (8, False)]),
    ],
)
def test_a_gpu_trains_in_blocks_only_if_one_row_does_not_fit(pretrain, monkeypatch, fits, expected):  # noqa: F811
    monkeypatch.setattr("bertsmith.estimator.state.LONG", 16)
    monkeypatch.setattr(attention, "BLOCK", 4)
    trials = act_as_a_gpu(monkeypatch, fits=fits)
    with mock.patch.object(attention, "_attend_in_blocks", wraps=attention._attend_in_blocks) as in_blocks:
        pretrain(num_train_steps=1)
    assert trials == expected and in_blocks.called == (len(expected) > 1)


def only_the_second_host_is_short_of_memory(index):
    act_as_a_gpu(fits=lambda model: index == 0 or model.config.gradient_accumulation_steps > 1)


@pytest.mark.slow
def test_all_hosts_split_alike(common_flags, tmp_path):
    prepare = [partial(only_the_second_host_is_short_of_memory, index) for index in range(2)]
    workers = start_workers(tmp_path / "log", common_flags | {"output_dir": tmp_path / "run"}, prepare)
    assert list(map(support.exit_status, workers)) == [0, 0], (tmp_path / "log0").read_text()
    assert "computed in 2 parts" in (tmp_path / "log0").read_text() and stored_parts(tmp_path / "run") == 2


def die_while_joining():
    tf.distribute.MultiWorkerMirroredStrategy = lambda *_, **__: signal.raise_signal(signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_nobody_waits_for_a_process_that_dies_while_they_join(common_flags, tmp_path, victim):
    prepare = [die_while_joining if index == victim else None for index in range(2)]
    workers = start_workers(tmp_path / "log", common_flags | {"output_dir": tmp_path / "run"}, prepare)
    assert [support.exit_status(worker, 90) for worker in workers] == [-signal.SIGKILL] * 2
    assert "died while they were joining" in (tmp_path / f"log{1 - victim}").read_text()


@given(st.integers(1, 200), st.integers(1, 200))
def test_the_next_split_divides_the_rows_into_more_parts(rows, parts):
    found = next_split(rows, parts)
    assert (found is None) == (parts >= rows)
    assert found is None or (rows % found == 0 and found >= min(2 * parts, rows))


@given(st.integers(1, 600))
def test_batches_have_few_lengths_and_cut_no_row(longest):
    batching = Batching(0, length=longest, is_bucketed=True)
    lengths = set()
    for length in range(1, longest + 1, 7):
        mask = batching.features([Row(Framed(np.ones(length, np.int32), length))])["input_mask"]
        assert mask.sum() == length
        lengths.add(mask.shape[1])
    assert lengths <= {32, 64, 128, 256, 512, longest}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["regress", "tag", "qa", "embed"])
def test_compiled_fine_tuning_ends_as_uncompiled(task, cli, tmp_path, monkeypatch):
    (tmp_path / "train").write_text(samples.MAKERS.get(task, samples.table)(24, seed=1, longest=38))
    model = samples.small_model(**samples.NO_DROPOUT)
    flags = {"task": task, "init_checkpoint": save_run(model, tmp_path / "start"), "train_batch_size": 8}
    flags |= {"train_file": tmp_path / "train", "num_train_epochs": 1, "learning_rate": 1e-3}
    if task == "embed":
        flags |= {"text_column": "sentence1", "label_column": "label"}
    with support.without_xla():
        cli("finetune", **flags, output_dir=tmp_path / "cpu")
    trials = act_as_a_gpu(monkeypatch, fits=lambda model: model.config.gradient_accumulation_steps > 1)
    cli("finetune", **flags, output_dir=tmp_path / "gpu")
    assert len(trials) == 2
    # The softmax cancels the bias of attention's keys, so Adam enlarges a gradient of rounding errors.
    found, expected = (
        {name: value for name, value in support.weights(tmp_path / place).items() if "key/bias" not in name}
        for place in ("gpu", "cpu")
    )
    support.assert_same_weights(found, expected, 5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_blocks_and_windows_compile_for_a_length_that_the_trace_does_not_know(architecture, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK", 16)
    config = config_of(architecture)
    rng = np.random.default_rng(0)
    shapes = all_shapes(config, None)
    weights = {name: tf.constant(rng.normal(0, 0.3, shape), tf.float32) for name, shape in shapes.items()}
    table = weights["bert/embeddings/word_embeddings"]

    def gradient(ids, in_blocks):
        execution = context.Execution(dropout_key=1, is_training=True, in_blocks=in_blocks)
        with tf.GradientTape() as tape, using_weights(weights), context.executing(execution):
            tape.watch(table)
            inputs = {"input_ids": ids, "input_mask": tf.ones_like(ids), "segment_ids": tf.zeros_like(ids)}
            loss = tf.reduce_sum(network_for(config).encode(inputs, True).layers[-1] ** 3)
        return tf.convert_to_tensor(tape.gradient(loss, table))

    ids = tf.constant(rng.integers(config.vocab_size, size=(2, 40)), tf.int32)
    signature = [tf.TensorSpec([2, None], tf.int32)]
    compiled = traced(partial(gradient, in_blocks=True), input_signature=signature, jit_compile=True)
    np.testing.assert_allclose(compiled(ids), gradient(ids, in_blocks=False), atol=1e-3, rtol=1e-3)


def test_inference_that_runs_out_of_memory_goes_on_in_blocks(monkeypatch):
    act_as_a_gpu(monkeypatch)

    def function(batch):
        if not context.current_execution().in_blocks:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM")
        return tf.reduce_sum(batch, 1)

    assert Inference(function, {}, devices.in_one_process()).rows(np.ones((2, 300))) == [300, 300]


def test_inference_on_an_accelerator_takes_blocks_only_for_large_squares():
    needs_blocks = partial(context.inference_needs_blocks, on_accelerator=True)
    assert not needs_blocks(128, 512) and not needs_blocks(1, 4096) and not needs_blocks(10**6, 128)
    assert needs_blocks(256, 512) and needs_blocks(1, 8192)
    assert context.inference_needs_blocks(1, 512, on_accelerator=False)


def deterministic():
    tf.config.experimental.enable_op_determinism()


@pytest.mark.slow
def test_runs_with_deterministic_operations(common_flags, tmp_path):
    (tmp_path / "train").write_text(samples.table(24, seed=1))
    finetuning = {"task": "classify", "init_checkpoint": tmp_path / "pretrain", "max_unknown_share": 1}
    finetuning |= {"train_file": tmp_path / "train", "num_train_epochs": 1}
    pretraining = common_flags | {
        "recipe": "fast",
        "export_dir": tmp_path / "export",
        "export_format": "onnx",
    }
    for command, flags in (("pretrain", pretraining), ("finetune", finetuning)):
        flags = flags | {"output_dir": tmp_path / command}
        process = support.start_pretraining(tmp_path / "log", flags, prepare=deterministic, command=command)
        assert support.exit_status(process) == 0, (tmp_path / "log").read_text()
