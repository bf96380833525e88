"""Times the input pipeline alone, at length 128.

python -m benchmarks.feed speed TEXT_FILES VOCAB     rows per second, the longest stall, and a host's share
python -m benchmarks.feed resume TEXT_FILES VOCAB    a packed run's first batch: new, and resumed
"""

import json
import time

import numpy as np

import bertsmith
from benchmarks.measuring import BERTSMITH, describe, measure, run_named
from benchmarks.training import config_of
from bertsmith.machine import runtime
from bertsmith.records.masking import Masker
from bertsmith.records.sets import open_records


def make_feed(folder, pack_and_mask):
    from bertsmith.records.feed import RecordFeed

    records = open_records(str(folder / "records"))
    if not pack_and_mask:
        return RecordFeed(records, vocab_size=len(records.vocabulary))
    maskers = {source: Masker(records.vocabulary, source.masking) for source in set(records.sources.values())}
    return RecordFeed(
        records, maskers, True, len(records.vocabulary), bookmarks_file=str(folder / "bookmarks")
    )


def create(folder, text_files, vocab, **options):
    paths = {"input_file": text_files, "vocab_file": vocab, "output_file": folder / "records"}
    return bertsmith.create_data(bertsmith.CreateDataOptions(hold_out=False, **paths, **options)).records


def speed(folder, text_files, vocab, *, rows=700_000, batch=1024):
    records = create(folder, text_files, vocab, num_shards=32)
    print(f"{rows:,} rows of {records:,} records in 32 shards, in batches of {batch}")
    runtime.start_tensorflow(on_accelerator=True)
    for name in ("plain", "packed, dynamic masks"):
        for hosts in (1, 8):
            batches = iter(make_feed(folder, name != "plain").for_training({"batch_size": batch}, (0, hosts)))
            next(batches)
            times, cpu = [time.perf_counter()], time.process_time()
            for _ in range(rows // batch):
                next(batches)
                times.append(time.perf_counter())
            cpu, rate = time.process_time() - cpu, rows / (times[-1] - times[0])
            print(
                f"{name:23}one of {hosts} hosts{rate:9,.0f} rows/s   "
                f"longest stall {np.diff(times).max():.3f} s{1e6 * cpu / rows:6.1f} CPU µs per row",
                flush=True,
            )
            del batches


def seconds_to_train(folder, run, steps):
    return measure(
        *BERTSMITH,
        "pretrain",
        input_file=folder / "records",
        bert_config_file=folder / "config.json",
        recipe="original",
        pack_sequences=True,
        train_batch_size=32,
        num_train_steps=steps,
        output_dir=folder / run,
    ).seconds


def resume(folder, text_files, vocab, *, shards=(200, 2000), steps=700, rounds=2):
    """Times the whole command up to its first step, and up to the first step after `steps` earlier ones."""
    for count in shards:
        # The shards keep their size, since each 200 of them hold one pass over the text.
        records = create(folder, text_files, vocab, num_shards=count, dupe_factor=max(count // 200, 1))
        config = config_of("1x8", describe(folder / "records", max_records=1)["vocab_size"])
        (folder / "config.json").write_text(json.dumps(config))
        seconds_to_train(folder, f"resumed-{count}", steps)
        new, resumed = [], []
        for index in range(rounds):
            new.append(seconds_to_train(folder, f"new-{count}-{index}", 1))
            resumed.append(seconds_to_train(folder, f"resumed-{count}", steps + index + 1))
        ratio = np.median(resumed) / np.median(new)
        print(f"{records:,} records, {count} shards: new {np.median(new):.1f} s, resumed {ratio:.2f}x")


if __name__ == "__main__":
    run_named(__doc__, speed, resume)
