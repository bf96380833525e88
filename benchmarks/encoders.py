"""Times the other encoders.

python -m benchmarks.encoders step TEXT_FILES MODEL...    a training step at length 128, beside transformers
python -m benchmarks.encoders local                       a local layer of ModernBERT at several lengths
"""

import sys
import timeit
from statistics import median

from benchmarks.measuring import BERTSMITH, measure, run_named
from benchmarks.training import fastest_transformers, ours


def step(folder, text_files, *models, batch=8, steps=6):
    """Both keep the model's dropout and the records' masks, in float32."""
    for model in models:
        paths = {"input_file": text_files, "vocab_file": model, "output_file": folder / "records"}
        measure(*BERTSMITH, "create-data", dupe_factor=1, hold_out=False, **paths)
        flags = {"input_file": folder / "records", "init_checkpoint": model, "output_dir": folder / "run"}
        speeds, peak = ours(flags | {"train_batch_size": batch, "num_train_steps": steps})
        speed = median(speeds)
        print(f"{model}: {speed:.2f} seq/s in {peak:.0f} MB", flush=True)
        peer_speed, peak, *_ = fastest_transformers(folder, batch, steps, name=model)
        print(
            f"  transformers: {peer_speed:.2f} seq/s in {peak:.0f} MB; {speed / peer_speed:.2f}x", flush=True
        )


def local(folder, *, lengths=(1024, 2048, 4096, 8192)):
    for length in lengths:
        cost = measure(sys.executable, "-m", "benchmarks.encoders", "one-length", length)
        print(cost.output.splitlines()[-1])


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
