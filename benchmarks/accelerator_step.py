"""Times the compiled training step on a machine that has JAX and PyTorch, and need not have TensorFlow.

python -m benchmarks.accelerator_step FOLDER [--model_size=base] [--tokens=16384] [--lengths=128,512]
    [--precisions=float32,bfloat16]
python benchmarks/accelerator_step_run.py FOLDER

The first writes the step as StableHLO, with one batch and TensorFlow's loss on it. The second runs it.
"""

import argparse
import json
import math
import re
from pathlib import Path

import numpy as np

from benchmarks.accelerator_step_run import first_value
from benchmarks.training import config_of, operations_a_sequence
from bertsmith.machine import runtime


def random_batch(rows, length, vocab_size):
    rng, predictions = np.random.default_rng(0), math.ceil(0.15 * length)
    positions = rng.permuted(np.tile(np.arange(1, length), (rows, 1)), axis=1)[:, :predictions]
    batch = {
        "input_ids": rng.integers(vocab_size, size=(rows, length)),
        "input_mask": np.ones((rows, length)),
        "segment_ids": np.tile(np.arange(length) >= length // 2, (rows, 1)),
        "masked_lm_positions": np.sort(positions),
        "masked_lm_ids": rng.integers(vocab_size, size=(rows, predictions)),
        "next_sentence_labels": rng.integers(2, size=(rows, 1)),
    }
    weights = {"masked_lm_weights": np.ones((rows, predictions), np.float32)}
    return {name: values.astype(np.int32) for name, values in batch.items()} | weights


def stablehlo_of(compiled, *inputs):
    """TensorFlow leaves copies in XLA's own dialect, which a GPU's plugin refuses. A reshape does as well."""
    program = compiled.experimental_get_compiler_ir(*inputs)(stage="stablehlo")
    return re.sub(r"mhlo\.copy (%\w+) : (tensor<\w+>)", r"stablehlo.reshape \1 : (\2) -> \2", program)


def write_case(folder, config, rows, length, precision):
    """Writes the engine's two compiled functions, the gradients and the update, as one."""
    import tensorflow as tf

    from bertsmith.estimator import RunConfig
    from bertsmith.estimator.state import BoundModel
    from bertsmith.estimator.step import TrainStep
    from bertsmith.modeling import BertConfig
    from bertsmith.pretraining import model_fn_builder

    dataset = tf.data.Dataset.from_tensors(batch := random_batch(rows, length, config["vocab_size"]))
    model_fn = model_fn_builder(BertConfig.from_dict(config), None, 1e-4, 1_000_000, 0)
    model = BoundModel(model_fn, "train", {}, RunConfig(precision=precision), dataset.element_spec)
    model.in_blocks = False  # This is what a GPU with room for it does.
    model.create_variables({name: first_value(name, weight.shape) for name, weight in model.weights.items()})
    step, names = TrainStep(model, dataset), {id(value.handle): name for name, value in model.state.items()}

    @tf.function(jit_compile=True, autograph=False)
    def whole_step(*columns):
        gradients, metrics = step.compute_gradients(dict(zip(batch, columns, strict=True)), 0, {})
        step.apply_gradients(gradients)
        return metrics["loss"][0]

    columns, name = list(map(tf.constant, batch.values())), f"{length}-{precision}"
    state = [names[id(handle)] for handle in whole_step.get_concrete_function(*columns).captured_inputs]
    (folder / f"{name}.mlir").write_text(stablehlo_of(whole_step, *columns))
    np.savez(folder / f"{name}.npz", **batch)
    return {
        "name": name,
        "precision": precision,
        "state": {each: model.state[each].shape.as_list() for each in state},
        "losses": [float(whole_step(*columns)) for _ in range(2)],  # The second shows the update.
        "operations": rows * operations_a_sequence(config, length, math.ceil(0.15 * length)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model_size", default="base")
    parser.add_argument("--tokens", type=int, default=16384, help="in a batch")
    parser.add_argument("--lengths", default="128,512")
    parser.add_argument("--precisions", default="float32,bfloat16")
    arguments = parser.parse_args()
    runtime.start_tensorflow()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    config = config_of(arguments.model_size, vocab_size=30522)
    cases = [
        write_case(arguments.folder, config, max(arguments.tokens // length, 1), length, precision)
        for length in map(int, arguments.lengths.split(","))
        for precision in arguments.precisions.split(",")
    ]
    (arguments.folder / "cases.json").write_text(json.dumps({"config": config, "cases": cases}))
