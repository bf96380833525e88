"""Times the other encoders.

python -m benchmarks.encoders step TEXT_FILES MODEL...    a training step at length 128, beside transformers
python -m benchmarks.encoders local                       a local layer of ModernBERT at several lengths
"""

import itertools
import re
import shutil
import sys
import timeit
from statistics import median

import numpy as np

from benchmarks.measuring import BERTSMITH, measure, run_named
from benchmarks.peers import PEERS, ROOT
from bertsmith.formats.history import read_history
from bertsmith.records import tfrecord
from bertsmith.records.schema import decode_records

BATCH, STEPS, WARM_UP_STEPS = 8, 6, 2
LENGTHS = (1024, 2048, 4096, 8192)


def step(folder, text_files, *models):
    """Both keep the model's dropout and the records' masks, in float32."""
    for model in models:
        records, run = folder / "records", folder / "run"
        measure(
            *BERTSMITH,
            "create-data",
            input_file=text_files,
            vocab_file=model,
            output_file=records,
            dupe_factor=1,
        )
        flags = {"input_file": records, "init_checkpoint": model, "output_dir": run, "save_summary_steps": 1}
        ours = measure(
            *BERTSMITH, "pretrain", recipe="original", train_batch_size=BATCH, num_train_steps=STEPS, **flags
        )
        speed = median(entry["sequences_per_second"] for entry in read_history(str(run))[WARM_UP_STEPS:])
        shutil.rmtree(run)
        print(f"{model}: {speed:.2f} seq/s in {ours.peak_megabytes:.0f} MB", flush=True)
        first = itertools.islice(tfrecord.read_records(str(records)), BATCH * STEPS)
        np.savez(folder / "batches.npz", **decode_records(first, "records"))
        script = ROOT / "benchmarks/training_transformers.py"
        theirs = measure(PEERS / "transformers/bin/python", script, folder, BATCH, "all", model)
        peer = median(map(float, re.findall(r"examples/sec: (\S+)", theirs.output)[WARM_UP_STEPS:]))
        print(
            f"  transformers: {peer:.2f} seq/s in {theirs.peak_megabytes:.0f} MB; {speed / peer:.2f}x",
            flush=True,
        )


def local(folder):
    for length in LENGTHS:
        print(
            measure(sys.executable, "-m", "benchmarks.encoders", "one-length", length).output.splitlines()[-1]
        )


def one_length(folder, length):
    """Forward and backward through one local layer of ModernBERT-base's width, in a process of its own."""
    import tensorflow as tf

    from bertsmith.estimator.hardware import peak_bytes
    from bertsmith.execution.weights import using_weights
    from bertsmith.model.architecture import all_shapes
    from bertsmith.model.modernbert_config import ModernBertConfig
    from bertsmith.model.networks import network_for

    class OnlyLocal(ModernBertConfig):
        def is_local(self, layer):
            return True

    config, ones = OnlyLocal(100, num_hidden_layers=1), tf.ones([1, int(length)], tf.int32)
    weights = {
        name: tf.Variable(tf.random.normal(shape, stddev=0.02))
        for name, shape in all_shapes(config, None).items()
    }

    @tf.function(jit_compile=True, autograph=False)
    def gradients(ids):
        with tf.GradientTape() as tape, using_weights(weights):
            loss = tf.reduce_sum(
                network_for(config).encode({"input_ids": ids, "input_mask": ids}).layers[-1] ** 3
            )
        return [
            tf.convert_to_tensor(each)
            for each in tape.gradient(loss, list(weights.values()))
            if each is not None
        ]

    gradients(ones[:, :256])
    before = peak_bytes()["memory"]
    seconds = min(timeit.repeat(lambda: gradients(ones), number=1, repeat=3))
    print(
        f"length {length}: {seconds:.2f} s, {(peak_bytes()['memory'] - before) / 1e6:.0f} MB more than at 256"
    )


if __name__ == "__main__":
    run_named(__doc__, step, local, one_length)
