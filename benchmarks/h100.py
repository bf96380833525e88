"""Compiles the steps for an H100 on a machine without one, and counts their kernels and their memory.

python -m benchmarks.h100 [--models=bert,modernbert] [--layers=N] [--tokens=16384] [--lengths=128,512]

It needs `make .peers/cuda/.ready`. It shows that a step compiles. It says nothing of its values or its speed.
"""

import dataclasses
import itertools
import sys

import numpy as np

from benchmarks.accelerator_step import random_batch, stablehlo_of
from benchmarks.measuring import run_benchmark
from benchmarks.peers import ROOT, run_peer
from bertsmith.machine import runtime

VOCAB_SIZES = {"bert": 30522, "modernbert": 50368}


def classifier(config):
    """Returns a `model_fn` with the loss of `finetune --task=classify`."""
    from bertsmith.estimator import EstimatorSpec
    from bertsmith.model import heads
    from bertsmith.model.networks import network_for
    from bertsmith.model.task_heads import TaskInfo
    from bertsmith.optimization import create_optimizer

    def model_fn(features, mode):
        network = network_for(config)
        first_tokens = features["masked_lm_positions"][:, :1] * 0
        encoded = network.encode(features, True, first_tokens)
        logits = network.task_logits(encoded, TaskInfo("classify", ("no", "yes")))
        losses = heads.cross_entropy(logits, features["next_sentence_labels"])
        loss = heads.weighted_mean(losses, features["masked_lm_weights"][:, :1])
        return EstimatorSpec(mode, loss=loss, train_op=create_optimizer(loss, 1e-4, 1000, 0))

    return model_fn


def training_step(model_fn, batch, *, in_blocks):
    """Returns the engine's two compiled functions, the gradients and the update, as one."""
    import tensorflow as tf

    from bertsmith.estimator import RunConfig
    from bertsmith.estimator.state import BoundModel
    from bertsmith.estimator.step import TrainStep

    dataset = tf.data.Dataset.from_tensors(batch)
    model = BoundModel(model_fn, "train", {}, RunConfig(precision="bfloat16"), dataset.element_spec)
    model.in_blocks = in_blocks
    model.create_variables({name: np.zeros(each.shape, np.float32) for name, each in model.weights.items()})
    step = TrainStep(model, dataset)

    def whole_step(batch):
        gradients, metrics = step.compute_gradients(batch, 0, {})
        step.apply_gradients(gradients)
        return metrics["loss"][0]

    return whole_step


def inference(config, batch):
    """Returns the encoder in float32, as evaluation compiles it."""
    import tensorflow as tf

    from bertsmith.execution.context import Execution, executing, inference_needs_blocks
    from bertsmith.execution.weights import using_weights
    from bertsmith.model.architecture import all_shapes
    from bertsmith.model.networks import network_for

    weights = {name: tf.Variable(tf.zeros(shape)) for name, shape in all_shapes(config, None).items()}
    in_blocks = inference_needs_blocks(*batch["input_ids"].shape, on_accelerator=True)

    def encode(batch):
        with using_weights(weights), executing(Execution(in_blocks=in_blocks, on_accelerator=True)):
            return network_for(config).encode(batch).layers[-1]

    return encode


def function_for(work, config, batch):
    from bertsmith.pretraining import model_fn_builder

    if work == "inference":
        return inference(config, batch)
    model_fn = classifier(config) if work == "finetune" else model_fn_builder(config, None, 1e-4, 1000, 0)
    return training_step(model_fn, batch, in_blocks=work == "pretrain-in-blocks")


def main(
    folder,
    *,
    models=("bert", "modernbert"),
    works=("pretrain", "pretrain-in-blocks", "finetune", "inference"),
    lengths=(128, 512),
    tokens=16384,
    layers=0,
):
    """With 0 `layers`, a model has all those of its base size."""
    runtime.start_tensorflow()
    import tensorflow as tf

    from bertsmith.execution.context import LONG
    from bertsmith.model import ARCHITECTURES

    for name, length, work in itertools.product(models, lengths, works):
        if work == "pretrain-in-blocks" and length <= LONG:
            continue
        config = ARCHITECTURES[name].of_size("base", vocab_size=VOCAB_SIZES[name])
        config = dataclasses.replace(config, num_hidden_layers=layers or config.num_hidden_layers)
        batch = tf.nest.map_structure(tf.constant, random_batch(tokens // length, length, config.vocab_size))
        compiled = tf.function(function_for(work, config, batch), jit_compile=True, autograph=False)
        (folder / "step.mlir").write_text(stablehlo_of(compiled, batch))
        figures = run_peer("cuda", ROOT / "benchmarks/h100_compile.py", folder / "step.mlir")
        print(f"{name:11}{work:19}length {length:5}  {figures.strip()}", flush=True)


if __name__ == "__main__":
    run_benchmark(__doc__, main, sys.argv[1:])
