"""Compares a bucket with the local disk. The S3 server is on loopback, and each request to it is delayed.

python -m benchmarks.buckets feed TEXT_FILES VOCAB    the input pipeline alone, at length 128
python -m benchmarks.buckets step TEXT_FILES VOCAB    training, with the records and the run in the bucket
"""

import contextlib
import os
import sys
import time

import numpy as np

from benchmarks import s3_server
from benchmarks.measuring import BERTSMITH, measure, run_named
from benchmarks.training import WARM_UP_STEPS, make_inputs
from bertsmith.formats.history import read_history

DEFAULT_STEPS_BETWEEN_CHECKPOINTS = 1000
# The feed runs in a process of its own, because the proxy would compete with it for the GIL.
FEED = """
import sys, time
from bertsmith.machine import runtime
runtime.start_tensorflow(on_accelerator=True)
from bertsmith.records.feed import RecordFeed
from bertsmith.records.sets import open_records
path, rows, batch = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
batches = iter(RecordFeed(open_records(path)).for_training({"batch_size": batch}))
next(batches)
began = time.perf_counter()
for _ in range(rows // batch):
    next(batches)
print("rows/s:", rows // batch * batch / (time.perf_counter() - began), flush=True)
del batches
"""


@contextlib.contextmanager
def delayed_bucket(folder, milliseconds):
    """Yields the bucket's URL, and points this process and those that it starts at it."""
    with s3_server.running_server(folder / "server") as port, s3_server.running_proxy(port) as proxy:
        proxy.fault = lambda request: time.sleep(milliseconds / 1000)
        os.environ.update(s3_server.environment(proxy.server_port))
        yield f"s3://{s3_server.BUCKET}"


def create(text_files, vocab, output, **flags):
    paths = {"input_file": text_files, "vocab_file": vocab, "output_file": output}
    measure(*BERTSMITH, "create-data", hold_out=False, **paths, **flags)


def feed(folder, text_files, vocab, *, rows=700_000, batch=1024, shards=(32, 1), milliseconds=30):
    with delayed_bucket(folder, milliseconds) as bucket:
        for count in shards:
            for name, place in (("local disk", folder), ("bucket", bucket)):
                create(text_files, vocab, f"{place}/records", num_shards=count)
                cost = measure(sys.executable, "-c", FEED, f"{place}/records", rows, batch)
                rate = float(cost.output.rpartition("rows/s:")[2].split()[0])
                print(
                    f"{count:3} shards  {name:11}{rate:9,.0f} rows/s{cost.peak_megabytes:7.0f} MB", flush=True
                )


def step(folder, text_files, vocab, *, size="mini", steps=20, rounds=3, milliseconds=30):
    """Each run takes `steps`, saves, and takes as many again. The runs take turns.

    Times are the clock's, so whatever an upload takes from the later steps counts as its checkpoint's cost.
    """
    _, flags = make_inputs(folder, text_files, vocab, size, 128)
    flags |= {"recipe": "original", "num_train_steps": 2 * steps}
    flags |= {"save_checkpoints_steps": steps, "save_summary_steps": 1}
    with delayed_bucket(folder, milliseconds) as bucket:
        intervals = {folder: [], bucket: []}  # Each has, for each round, the seconds of each step.
        order = list(intervals)
        for place in order:
            create(text_files, vocab, f"{place}/train", num_shards=32)
        for index in range(rounds):
            for place in order:
                paths = {"input_file": f"{place}/train", "output_dir": f"{place}/run-{index}"}
                measure(*BERTSMITH, "pretrain", **flags | paths)
                times = [entry["time"] for entry in read_history(paths["output_dir"])]
                intervals[place].append(np.diff(times)[WARM_UP_STEPS - 1 :])
            order.reverse()

    totals = []
    for name, seconds in zip(("local disk", "bucket"), map(np.array, intervals.values()), strict=True):
        step_seconds = np.median(seconds)
        saving_seconds = (seconds[:, -steps:] - step_seconds).sum(axis=1).mean()
        totals.append(step_seconds + saving_seconds / DEFAULT_STEPS_BETWEEN_CHECKPOINTS)
        change = totals[-1] / totals[0] - 1
        print(f"{name:11}{step_seconds:.3f} s a step, {saving_seconds:.1f} s a checkpoint: {change:+.1%}")


if __name__ == "__main__":
    run_named(__doc__, feed, step)
