"""Times the training step, in its steady state.

python -m benchmarks.training peers TEXT_FILES VOCAB [SIZE...]    beside the original and transformers
python -m benchmarks.training long TEXT_FILES VOCAB [SIZE...]     beside transformers, at length 512
python -m benchmarks.training lengths TEXT_FILES VOCAB            8,192 tokens in rows of 256 and of 2,048
python -m benchmarks.training packing TEXT_FILES VOCAB            --pack_sequences, at length 512
python -m benchmarks.training masking TEXT_FILES VOCAB            --dynamic_masking
python -m benchmarks.training precision TEXT_FILES VOCAB          --precision=bfloat16
python -m benchmarks.training memory TEXT_FILES VOCAB             recomputation and accumulation
"""

import dataclasses
import itertools
import math
import re
import shutil
import timeit
from statistics import median

import numpy as np

from benchmarks.measuring import BERTSMITH, measure, run_named
from benchmarks.peers import PEERS, ROOT
from bertsmith.formats.history import read_history
from bertsmith.model.bert_config import BertConfig
from bertsmith.records import tfrecord
from bertsmith.records.schema import decode_records
from bertsmith.records.sets import open_records

BATCH_AND_STEPS = {"tiny": (32, 25), "mini": (32, 10), "base": (8, 6)}
LONG_BATCH_AND_STEPS = {"mini": (8, 8), "base": (2, 6)}
WARM_UP_STEPS = 2
ORIGINAL = (PEERS / "original/bin/python", "-m", "bert.run_pretraining")


def make_inputs(folder, text_files, vocab, size, length):
    """Returns the config, and the flags that the original takes too."""
    lengths = {"max_seq_length": length, "max_predictions_per_seq": math.ceil(0.15 * length)}
    paths = {"input_file": text_files, "vocab_file": vocab, "output_file": folder / "records"}
    measure(*BERTSMITH, "create-data", dupe_factor=1, **paths, **lengths)
    config = BertConfig.of_size(size, vocab_size=len(open_records(str(folder / "records")).vocabulary))
    config.max_position_embeddings = max(length, 512)
    (folder / "config.json").write_text(config.to_json_string())
    paths = {"input_file": folder / "records", "bert_config_file": folder / "config.json"}
    return config, {"do_train": True, "output_dir": folder / "run", **paths, **lengths}


def steps_of(flags):
    """The history of each step after the warm-up, and the peak megabytes."""
    cost = measure(*BERTSMITH, "pretrain", recipe="original", save_summary_steps=1, **flags)
    steps = read_history(str(flags["output_dir"]))[WARM_UP_STEPS:]
    shutil.rmtree(flags["output_dir"])
    return steps, cost.peak_megabytes


def ours(flags):
    steps, peak = steps_of(flags)
    return [step["sequences_per_second"] for step in steps], peak


def theirs(*command, **flags):
    cost = measure(*command, **flags)
    values = list(map(float, re.findall(r"examples/sec: (\S+)", cost.output)))
    return values[WARM_UP_STEPS:], cost.peak_megabytes


def transformers_on(folder, batch, steps):
    """The command that trains transformers' model on the first records."""
    records = itertools.islice(tfrecord.read_records(str(folder / "records")), batch * steps)
    np.savez(folder / "batches.npz", **decode_records(records, "records"))
    return PEERS / "transformers/bin/python", ROOT / "benchmarks/training_transformers.py", folder, batch


def product_rate():
    """The best of NumPy's float32 operations a second, on all cores."""
    matrix = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=10))


def operations_a_sequence(config, length=128, predictions=20):
    """In the matrix products of the whole model, forward and backward, as the original computes it."""
    width = config.hidden_size
    layer = length * width * (4 * width + 2 * config.intermediate_size + 2 * length)
    return 6 * (config.num_hidden_layers * layer + predictions * width * (width + config.vocab_size))


def peers(folder, text_files, vocab, *sizes):
    rate = product_rate()
    print(f"Matrix products: {rate / 1e9:.0f} GFLOP/s")
    for size in sizes or BATCH_AND_STEPS:
        config, flags = make_inputs(folder, text_files, vocab, size, 128)
        batch, steps = BATCH_AND_STEPS[size]
        flags |= {"train_batch_size": batch, "num_train_steps": steps}
        torch = transformers_on(folder, batch, steps)
        results = {
            "bertsmith": ours(flags),
            "the original": theirs(*ORIGINAL, **flags),
            "transformers": theirs(*torch, "all"),
            "transformers, masked only": theirs(*torch, "masked"),
        }
        shutil.rmtree(flags["output_dir"])
        for name, (speeds, peak) in results.items():
            speed, original = median(speeds), median(results["the original"][0])
            share = speed * operations_a_sequence(config) / rate
            print(
                f"{size:6}{name:27}{speed:8.2f} seq/s{speed / original:6.2f}x{share:6.0%}{peak:7.0f} MB",
                flush=True,
            )


def long(folder, text_files, vocab, *sizes):
    """PyTorch fuses attention on a CPU only if it has no dropout, so that case is timed too."""
    for size, dropout in itertools.product(sizes or LONG_BATCH_AND_STEPS, (0.1, 0.0)):
        config, flags = make_inputs(folder, text_files, vocab, size, 512)
        config = dataclasses.replace(config, attention_probs_dropout_prob=dropout)
        flags["bert_config_file"].write_text(config.to_json_string())
        batch, steps = LONG_BATCH_AND_STEPS[size]
        speeds, peak = ours(flags | {"train_batch_size": batch, "num_train_steps": steps})
        peer_speeds, peer_peak = theirs(*transformers_on(folder, batch, steps), "masked")
        speed, peer_speed = median(speeds), median(peer_speeds)
        print(
            f"{size:6}attention dropout {dropout}{speed:7.2f} and{peer_speed:6.2f} seq/s"
            f"{speed / peer_speed:6.2f}x{peak:7.0f} and{peer_peak:6.0f} MB",
            flush=True,
        )


def lengths(folder, text_files, vocab):
    peaks = []
    for length in (256, 2048):
        _, flags = make_inputs(folder, text_files, vocab, "mini", length)
        speeds, peak = ours(flags | {"train_batch_size": 8192 // length, "num_train_steps": 4})
        peaks.append(peak)
        print(
            f"length {length:4}{length * median(speeds):7,.0f} tokens/s{peak:7.0f} MB{peak / peaks[0]:6.2f}x"
        )


def without_and_with(switch, flags, off=False, on=True):
    """Two lists of steps. The runs take turns, so that a drift in the machine's speed falls on both."""
    steps = {off: [], on: []}
    for value in (off, on, on, off):
        steps[value] += steps_of({"num_train_steps": 50} | flags | {switch: value})[0]
    return steps.values()


def packing(folder, text_files, vocab):
    _, flags = make_inputs(folder, text_files, vocab, "tiny", 512)
    speeds = []
    for steps in without_and_with("pack_sequences", flags | {"train_batch_size": 8}):
        full = np.mean([step["tokens_per_second"] / step["sequences_per_second"] for step in steps]) / 512
        speeds.append(full * 512 * median(step["sequences_per_second"] for step in steps))
        print(f"{full:7.1%} full{speeds[-1]:8,.0f} tokens/s{speeds[-1] / speeds[0]:6.2f}x")


def masking(folder, text_files, vocab):
    _, flags = make_inputs(folder, text_files, vocab, "tiny", 128)
    runs = without_and_with("dynamic_masking", flags)
    fixed, dynamic = (median(step["sequences_per_second"] for step in steps) for steps in runs)
    print(f"fixed masks {fixed:.1f} seq/s, dynamic masks {dynamic:.1f} seq/s: {dynamic / fixed - 1:+.1%}")


def precision(folder, text_files, vocab):
    for size in ("tiny", "mini"):
        _, flags = make_inputs(folder, text_files, vocab, size, 128)
        flags["num_train_steps"] = BATCH_AND_STEPS[size][1]
        runs = without_and_with("precision", flags, "float32", "bfloat16")
        full, half = (median(step["sequences_per_second"] for step in steps) for steps in runs)
        print(f"{size:6}float32 {full:.1f} seq/s, bfloat16 {half:.1f} seq/s: {half / full:.2f}x")


def memory(folder, text_files, vocab):
    _, flags = make_inputs(folder, text_files, vocab, "mini", 512)
    for extra in ({}, {"recompute_activations": True}, {"gradient_accumulation_steps": 4}):
        speeds, peak = ours(flags | extra | {"train_batch_size": 16, "num_train_steps": 7})
        print(f"{extra!s:40}{peak:7.0f} MB{median(speeds):7.2f} seq/s")


if __name__ == "__main__":
    run_named(__doc__, peers, long, lengths, packing, masking, precision, memory)
