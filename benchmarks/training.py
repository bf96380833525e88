"""Times the training step, in its steady state.

python -m benchmarks.training fastest TEXT_FILES VOCAB            the default recipe, beside transformers
python -m benchmarks.training peers TEXT_FILES VOCAB [SIZE...]    the original's recipe, beside the original
python -m benchmarks.training long TEXT_FILES VOCAB [SIZE...]     beside transformers, at length 512
python -m benchmarks.training lengths TEXT_FILES VOCAB            8,192 tokens in rows of 256 and of 2,048
python -m benchmarks.training packing TEXT_FILES VOCAB            --pack_sequences, at length 512
python -m benchmarks.training masking TEXT_FILES VOCAB            --dynamic_masking
python -m benchmarks.training precision TEXT_FILES VOCAB          --precision=bfloat16
python -m benchmarks.training memory TEXT_FILES VOCAB             recomputation and accumulation

A size is tiny, mini, base, or layers and width as in 6x384. --help after a name lists its options.
"""

import itertools
import json
import math
import os
import re
import shutil
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.measuring import BERTSMITH, describe, measure, read_history, run_named
from benchmarks.peers import PEERS, ROOT
from bertsmith.estimator.bfloat16 import cpu_has_bfloat16
from bertsmith.records import tfrecord
from bertsmith.records.schema import decode_records

LAYERS_AND_WIDTH = {"tiny": (2, 128), "mini": (4, 256), "base": (12, 768)}
# A model of any other size gets the batch and the steps of the largest.
BATCH_AND_STEPS = {"tiny": (32, 25), "mini": (32, 10), "base": (8, 6)}
LONG_BATCH_AND_STEPS = {"mini": (8, 8), "base": (2, 6)}
FASTEST_CASES = ("mini/128/32", "base/128/8", "mini/512/8", "modernbert-4x512/512/8")
WARM_UP_STEPS = 2
ORIGINAL = (PEERS / "original/bin/python", "-m", "bert.run_pretraining")


def config_of(size, vocab_size, length=512):
    """Returns the contents of a bert_config.json."""
    layers, width = LAYERS_AND_WIDTH.get(size) or map(int, size.split("x"))
    return {
        "vocab_size": vocab_size,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": max(width // 64, 1),
        "intermediate_size": 4 * width,
        "max_position_embeddings": max(length, 512),
        "type_vocab_size": 2,
    }


def batch_and_steps(size, table=BATCH_AND_STEPS):
    return table.get(size, table["base"])


def make_inputs(folder, text_files, vocab, size, length):
    """Returns the config, and the flags that the original takes too."""
    lengths = {"max_seq_length": length, "max_predictions_per_seq": math.ceil(0.15 * length)}
    paths = {"input_file": text_files, "vocab_file": vocab, "output_file": folder / "records"}
    # With a held-out part, pretrain would evaluate, and its peers would not.
    measure(*BERTSMITH, "create-data", dupe_factor=1, hold_out=False, **paths, **lengths)
    config = config_of(size, describe(folder / "records", max_records=1)["vocab_size"], length)
    (folder / "config.json").write_text(json.dumps(config))
    paths = {"input_file": folder / "records", "bert_config_file": folder / "config.json"}
    return config, {"do_train": True, "output_dir": folder / "run", **paths, **lengths}


def steps_of(flags):
    """Returns the history of each step after the warm-up, and the peak megabytes."""
    cost = measure(*BERTSMITH, "pretrain", recipe="original", save_summary_steps=1, **flags)
    steps = read_history(flags["output_dir"], "train")[WARM_UP_STEPS:]
    shutil.rmtree(flags["output_dir"])
    return steps, cost.peak_megabytes


def ours(flags):
    steps, peak = steps_of(flags)
    return [step["sequences_per_second"] for step in steps], peak


def speeds_in(output):
    return list(map(float, re.findall(r"examples/sec: (\S+)", output)))[WARM_UP_STEPS:]


class PeerResult(NamedTuple):
    speed: float
    peak_megabytes: float
    matrix_rate: float
    is_compiled: bool


def fastest_transformers(folder, batch, steps, **flags):
    """Trains transformers' model on the first records, compiled and uncompiled. Returns the faster."""
    records = itertools.islice(tfrecord.read_records(str(folder / "records")), batch * steps)
    np.savez(folder / "batches.npz", **decode_records(records, "records"))
    command = PEERS / "transformers/bin/python", ROOT / "benchmarks/training_transformers.py", folder, batch
    results = []
    for is_compiled in (False,) if os.environ.get("TORCHDYNAMO_DISABLE") else (False, True):
        cost = measure(*command, **flags, compiled=int(is_compiled))
        rate = float(re.findall(r"matrix rate: (\S+)", cost.output)[0])
        results.append(PeerResult(median(speeds_in(cost.output)), cost.peak_megabytes, rate, is_compiled))
    return max(results)._replace(matrix_rate=max(result.matrix_rate for result in results))


def operations_a_sequence(config, length, predictions):
    """Counts those of the matrix products, forward and backward, as the original computes them."""
    width = config["hidden_size"]
    layer = length * width * (4 * width + 2 * config["intermediate_size"] + 2 * length)
    return 6 * (config["num_hidden_layers"] * layer + predictions * width * (width + config["vocab_size"]))


def fastest(folder, text_files, vocab, *, cases=FASTEST_CASES, steps=20):
    """Both sides do the default recipe's arithmetic: no dropout, AdamW, and bfloat16 where the CPU has it.

    A case is a size, a length and a batch. Rows are not packed, which would give bertsmith more tokens a row.
    """
    precision = "bfloat16" if cpu_has_bfloat16() else "float32"
    for case in cases:
        size, length, batch = case.split("/")
        config, flags = make_inputs(folder, text_files, vocab, size.removeprefix("modernbert-"), int(length))
        if size.startswith("modernbert-"):
            del config["type_vocab_size"]
            config |= {"model_type": "modernbert", "intermediate_size": 3 * config["hidden_size"] // 2}
            config |= dict.fromkeys(("pad_token_id", "cls_token_id", "sep_token_id"), 0)
        else:
            config |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        flags["bert_config_file"].write_text(json.dumps(config))
        flags |= {"train_batch_size": batch, "num_train_steps": steps, "precision": precision}
        speeds, _ = ours(flags | {"optimizer": "adamw"})
        speed = median(speeds)
        peer = fastest_transformers(folder, int(batch), steps, precision=precision)

        way = "compiled" if peer.is_compiled else "uncompiled"
        line = f"{case:26}{speed:7.2f} seq/s in {precision},{speed / peer.speed:5.2f}x transformers {way}"
        if "model_type" not in config:
            operations = operations_a_sequence(config, int(length), flags["max_predictions_per_seq"])
            line += f", {speed * operations / peer.matrix_rate:.0%} of {peer.matrix_rate / 1e9:.0f} GFLOP/s"
        print(line, flush=True)


def peers(folder, text_files, vocab, *sizes):
    for size in sizes or BATCH_AND_STEPS:
        _, flags = make_inputs(folder, text_files, vocab, size, 128)
        batch, steps = batch_and_steps(size)
        flags |= {"train_batch_size": batch, "num_train_steps": steps}
        speeds, peak = ours(flags)
        original = measure(*ORIGINAL, **flags)
        shutil.rmtree(flags["output_dir"])
        original_speed = median(speeds_in(original.output))
        results = {
            "bertsmith": (median(speeds), peak),
            "the original": (original_speed, original.peak_megabytes),
        }
        for name, (speed, peak) in results.items():
            ratio = speed / original_speed
            print(f"{size:6}{name:14}{speed:8.2f} seq/s{ratio:6.2f}x{peak:7.0f} MB", flush=True)


def long(folder, text_files, vocab, *sizes, dropouts=(0.1, 0.0)):
    """PyTorch fuses attention on a CPU only if it has no dropout, so that case is timed too."""
    for size, dropout in itertools.product(sizes or LONG_BATCH_AND_STEPS, dropouts):
        config, flags = make_inputs(folder, text_files, vocab, size, 512)
        flags["bert_config_file"].write_text(json.dumps(config | {"attention_probs_dropout_prob": dropout}))
        batch, steps = batch_and_steps(size, LONG_BATCH_AND_STEPS)
        speeds, peak = ours(flags | {"train_batch_size": batch, "num_train_steps": steps})
        speed = median(speeds)
        peer_speed, peer_peak, *_ = fastest_transformers(folder, batch, steps)
        print(
            f"{size:6}attention dropout {dropout}{speed:7.2f} and{peer_speed:6.2f} seq/s"
            f"{speed / peer_speed:6.2f}x{peak:7.0f} and{peer_peak:6.0f} MB",
            flush=True,
        )


def lengths(folder, text_files, vocab, *, size="mini", tokens=8192, lengths=(256, 2048)):
    peaks = []
    for length in lengths:
        _, flags = make_inputs(folder, text_files, vocab, size, length)
        speeds, peak = ours(flags | {"train_batch_size": tokens // length, "num_train_steps": 4})
        peaks.append(peak)
        print(
            f"length {length:4}{length * median(speeds):7,.0f} tokens/s{peak:7.0f} MB{peak / peaks[0]:6.2f}x"
        )


def without_and_with(switch, flags, rounds, off=False, on=True):
    """Returns two lists of steps. The runs take turns, so that a drift in speed falls on both."""
    steps = {off: [], on: []}
    order = [off, on]
    for _ in range(rounds):
        for value in order:
            steps[value] += steps_of(flags | {switch: value})[0]
        order.reverse()
    return steps.values()


def packing(folder, text_files, vocab, *, size="tiny", steps=50, rounds=2):
    _, flags = make_inputs(folder, text_files, vocab, size, 512)
    flags |= {"train_batch_size": 8, "num_train_steps": steps}
    speeds = []
    for history in without_and_with("pack_sequences", flags, rounds):
        full = np.mean([step["tokens_per_second"] / step["sequences_per_second"] for step in history]) / 512
        speeds.append(full * 512 * median(step["sequences_per_second"] for step in history))
        print(f"{full:7.1%} full{speeds[-1]:10,.0f} tokens/s{speeds[-1] / speeds[0]:6.2f}x")


def masking(folder, text_files, vocab, *, size="tiny", steps=50, rounds=2):
    _, flags = make_inputs(folder, text_files, vocab, size, 128)
    runs = without_and_with("dynamic_masking", flags | {"num_train_steps": steps}, rounds)
    fixed, dynamic = (median(step["sequences_per_second"] for step in history) for history in runs)
    print(f"fixed masks {fixed:.1f} seq/s, dynamic masks {dynamic:.1f} seq/s: {dynamic / fixed - 1:+.1%}")


def precision(folder, text_files, vocab, *, sizes=("tiny", "mini"), rounds=2):
    for size in sizes:
        _, flags = make_inputs(folder, text_files, vocab, size, 128)
        _, flags["num_train_steps"] = batch_and_steps(size)
        runs = without_and_with("precision", flags, rounds, "float32", "bfloat16")
        full, half = (median(step["sequences_per_second"] for step in history) for history in runs)
        print(f"{size:6}float32 {full:.1f} seq/s, bfloat16 {half:.1f} seq/s: {half / full:.2f}x")


def memory(folder, text_files, vocab, *, size="mini", length=512):
    _, flags = make_inputs(folder, text_files, vocab, size, length)
    for extra in ({}, {"recompute_activations": True}, {"gradient_accumulation_steps": 4}):
        speeds, peak = ours(flags | extra | {"train_batch_size": 16, "num_train_steps": 7})
        print(f"{extra!s:40}{peak:7.0f} MB{median(speeds):9.2f} seq/s")


if __name__ == "__main__":
    run_named(__doc__, fastest, peers, long, lengths, packing, masking, precision, memory)
