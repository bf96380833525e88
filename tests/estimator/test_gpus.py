"""What can be known of a GPU's behaviour without one: TensorFlow's list of kernels, and the traced graphs."""

import dataclasses
import math
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from bertsmith.errors import BertsmithError
from bertsmith.estimator import Estimator, EstimatorSpec, RunConfig
from bertsmith.estimator.state import BoundModel
from bertsmith.estimator.step import TrainStep, traced
from bertsmith.execution.context import Execution, executing
from bertsmith.execution.weights import using_weights
from bertsmith.finetuning.options import TaskOptions
from bertsmith.finetuning.predict import TASKS
from bertsmith.machine import gpus
from bertsmith.model import ARCHITECTURES, attention
from bertsmith.model.architecture import all_shapes
from bertsmith.model.networks import network_for
from bertsmith.optimization import create_optimizer
from bertsmith.pretraining import model_fn_builder
from bertsmith.readers.rows import Text
from bertsmith.text.batches import Row
from bertsmith.text.framing import Framed
from tests.estimator.test_estimator import line_fn, points
from tests.formats import models
from tests.pretraining import support

ROWS, LENGTH = 8, 32
# These move no data, or call a function whose own operations are looked at.
FREE = {"Placeholder", "Const", "Identity", "IdentityN", "StatefulPartitionedCall", "PartitionedCall"}


def runs_on_the_host(op):
    """Whether no GPU kernel suits its types without keeping an activation in the host's memory."""

    def is_large(tensor):  # Ids, masks and labels have one value a token, and activations several.
        return tensor.shape.is_fully_defined() and math.prod(tensor.shape) > 2 * ROWS * LENGTH

    def suits(kernel):
        return all(op.node_def.attr[c.name].type in c.allowed_values.list.type for c in kernel.constraint)

    if op.type in FREE or not any(map(is_large, [*op.inputs, *op.outputs])):
        return False
    found = [
        k
        for k in kernels.get_registered_kernels_for_op(op.type).kernel
        if k.device_type in ("GPU", "DEFAULT")
    ]
    names = []
    for argument in (*op.op_def.input_arg, *op.op_def.output_arg):
        names += [argument.name] * (op.get_attr(argument.number_attr) if argument.number_attr else 1)
    large = {name for name, tensor in zip(names, [*op.inputs, *op.outputs], strict=False) if is_large(tensor)}
    return not any(suits(kernel) and not large.intersection(kernel.host_memory_arg) for kernel in found)


def operations_on_the_host(graph):
    """Returns the types of such operations in a graph, and in the bodies of its loops."""
    found = set()
    for op in graph.get_operations():
        if op.type.endswith("While"):
            found |= operations_on_the_host(graph._get_function(op.get_attr("body").name).graph)
        elif runs_on_the_host(op):
            found.add(op.type)
    return found


def config_of(architecture):
    """With dropout everywhere, and with ModernBERT's windows far shorter than a row."""
    config = ARCHITECTURES[architecture].of_size("tiny", vocab_size=support.CONFIG.vocab_size)
    changes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 3}
    changes |= {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
    if architecture == "modernbert":
        changes["local_attention"] = 8
    return dataclasses.replace(config, **changes)


def step_of(kind, *, architecture="bert", in_blocks=False, **settings):
    params = {"batch_size": ROWS}
    if kind == "pretrain":
        model_fn = model_fn_builder(config_of(architecture), None, 1, 9, 0)
        dataset = support.feed(pack=True).for_training(params)
    else:
        assets = models.random_model(models.TASKS.get(kind), max_position_embeddings=LENGTH).assets
        task, row = TASKS[kind](assets, TaskOptions()), Row(Framed(np.ones(LENGTH, np.int32), 3))
        if kind == "embed":
            feed = task.feed([Text(1, ("a", "b"))] * ROWS, [[row._replace(labels=[0] * LENGTH)] * 2] * ROWS)
        else:
            feed = task.feed([], [[row]] * ROWS)
        dataset = tf.data.Dataset.from_tensors(feed.batch(range(ROWS), ROWS, None))

        def model_fn(features, mode, params):
            loss, metrics = task.loss(features, params)
            return EstimatorSpec(mode, None, loss, create_optimizer(loss, 1, 9, 0), training_metrics=metrics)

    model = BoundModel(
        model_fn, "train", params, RunConfig(jit_compile=False, **settings), dataset.element_spec
    )
    model.in_blocks = in_blocks
    model.create_variables(model.with_initial_values({}))
    return TrainStep(model, dataset), dataset


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("pretrain", {"recompute_activations": True}),
        ("pretrain", {"precision": "bfloat16", "in_blocks": True}),
        ("pretrain", {"precision": "float16"}),
        ("pretrain", {"architecture": "roberta", "precision": "bfloat16"}),
        ("pretrain", {"architecture": "distilbert", "precision": "bfloat16"}),
        ("pretrain", {"architecture": "modernbert", "precision": "bfloat16", "in_blocks": True}),
        *((task, {"precision": precision}) for task in TASKS for precision in ("float32", "bfloat16")),
    ],
)
def test_no_activation_crosses_to_the_host(kind, settings, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK", LENGTH // 2)
    step, dataset = step_of(kind, **settings)
    function = traced(step.compute_gradients).get_concrete_function(dataset.element_spec, tf.constant(0), {})
    assert operations_on_the_host(function.graph) == set()


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert", "modernbert"])
def test_nor_does_one_in_inference_which_runs_uncompiled(architecture, in_blocks, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK", LENGTH // 2)
    config = config_of(architecture)
    with tf.Graph().as_default() as graph, executing(Execution(in_blocks=in_blocks, on_accelerator=True)):
        ids = tf.compat.v1.placeholder(tf.int32, [ROWS, LENGTH])
        with using_weights({name: tf.zeros(shape) for name, shape in all_shapes(config, None).items()}):
            network_for(config).encode({"input_ids": ids, "input_mask": ids, "segment_ids": ids})
    assert operations_on_the_host(graph) == set()
    has_loop = any(op.type.endswith("While") for op in graph.get_operations())
    assert has_loop == in_blocks


def test_that_check_would_notice_int32():
    with tf.Graph().as_default():
        large = tf.zeros([ROWS, LENGTH, 8], tf.int32)
        assert runs_on_the_host((large * 3).op) and not runs_on_the_host((tf.cast(large, tf.uint32) * 3).op)


def test_the_host_does_not_wait_for_a_step_to_decide_on_the_next():
    step, dataset = step_of("classify")
    graph = traced(step.take_steps).get_concrete_function(iter(dataset), tf.constant(1)).graph.as_graph_def()
    (loop,) = (node for node in graph.node if node.op == "While")
    (condition,) = (f for f in graph.library.function if f.signature.name == loop.attr["cond"].func.name)
    assert {node.op for node in condition.node_def} == {"Const", "Greater", "Identity"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parts", "advice"), [(1, "steps`=2,"), (4, "steps`=12,"), (12, "`recompute_activations`")]
)
def test_running_out_of_memory_names_what_to_try(tmp_path, parts, advice):
    def model_fn(features, mode):
        rows = tf.cast(features[0], tf.int32) * 2**30
        return line_fn(
            tf.reduce_sum(tf.random.uniform([rows, 2**20])),
            1.0,
            mode,
            {"start": lambda _: {"slope": np.float32(1)}},
        )

    def batches():
        return tf.data.Dataset.from_tensors(tf.ones(12))

    model = Estimator(model_fn, tmp_path, RunConfig(jit_compile=False, gradient_accumulation_steps=parts))
    with pytest.raises(BertsmithError, match=f"ran out of memory. Try .*{advice}"):
        model.train(batches)
    with pytest.raises(BertsmithError, match="Try a batch of fewer than 12 rows"):
        model.evaluate(batches)


def test_weights_that_exceed_the_machines_memory_are_refused(tmp_path):
    def model_fn(features, mode):
        loss = tf.reduce_sum(tf.compat.v1.get_variable("huge", [10**6, 10**6]))
        return EstimatorSpec(mode, loss=loss, init_checkpoint=lambda _: {})

    with pytest.raises(BertsmithError, match="alone take 4,000 GB"):
        Estimator(model_fn, tmp_path).evaluate(points)


@pytest.fixture
def no_gpu_is_found(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(gpus, "DEVICE_FILES", f"{tmp_path}/nvidia[0-9]*")
    monkeypatch.setattr(tf.config, "list_physical_devices", mock.Mock(return_value=[]))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpus.check_gpus.cache_clear()
    yield
    gpus.check_gpus.cache_clear()


@pytest.mark.parametrize("visible", [None, "", "-1"])
def test_a_gpu_that_tensorflow_passes_over_is_reported(no_gpu_is_found, monkeypatch, caplog, visible):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    gpus.check_gpus()
    assert all(word in caplog.text for word in ("runs on the CPU", "[gpu]", "libcuda")) == (visible is None)


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"])
def test_a_job_that_was_given_gpus_and_finds_none_stops(no_gpu_is_found, monkeypatch, cli, variable):
    monkeypatch.setenv(variable, "0,1")
    monkeypatch.setattr(gpus, "PROBE", "import sys; sys.exit('W0 x.cc:1] Could not load libcudnn.so.9')")
    with pytest.raises(BertsmithError, match=rf"(?s)given GPUs \({variable}=0,1\).*libcudnn.so.9"):
        gpus.check_gpus()
    assert "given GPUs" in cli("run", "script.py", status=1).err


@pytest.mark.parametrize("ending", ["os.abort()", "raise ImportError"])
def test_what_tensorflow_says_before_it_fails_to_start_is_shown(tmp_path, ending):
    (tmp_path / "tensorflow.py").write_text(f"import os; os.write(2, b'F0 compiled for AVX'); {ending}")
    command = [sys.executable, "-m", "bertsmith", "export", "--checkpoint=a", "--export_dir=b"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "F0 compiled for AVX" in done.stderr
