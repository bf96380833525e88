"""Times the input pipeline alone, at length 128.

python -m benchmarks.feed speed TEXT_FILES VOCAB     rows per second, the longest stall, and a host's share
python -m benchmarks.feed resume TEXT_FILES VOCAB    a packed run's first batch: new, and resumed
"""

import time

import numpy as np

import bertsmith
from benchmarks.measuring import BERTSMITH, measure, run_named
from bertsmith.machine import runtime
from bertsmith.model.bert_config import BertConfig
from bertsmith.records.masking import Masker
from bertsmith.records.sets import open_records

BATCH, ROWS = 1024, 700_000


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
    return bertsmith.create_data(bertsmith.CreateDataOptions(**paths, **options)).records


def speed(folder, text_files, vocab):
    records = create(folder, text_files, vocab, num_shards=32)
    print(f"{ROWS:,} rows of {records:,} records in 32 shards, in batches of {BATCH}")
    runtime.start_tensorflow(on_accelerator=True)
    for name in ("plain", "packed, dynamic masks"):
        for hosts in (1, 2, 8):
            batches = iter(make_feed(folder, name != "plain").for_training({"batch_size": BATCH}, (0, hosts)))
            next(batches)
            times, cpu = [time.perf_counter()], time.process_time()
            for _ in range(ROWS // BATCH):
                next(batches)
                times.append(time.perf_counter())
            cpu, rate = time.process_time() - cpu, ROWS / (times[-1] - times[0])
            print(
                f"{name:23}one of {hosts} hosts{rate:9,.0f} rows/s   "
                f"longest stall {np.diff(times).max():.3f} s{1e6 * cpu / ROWS:6.1f} CPU µs per row",
                flush=True,
            )
            del batches


def resume(folder, text_files, vocab):
    """Times the whole command up to its first step, and up to the first step after step 700."""
    config = BertConfig(30522, 8, 1, 1, 8)
    (folder / "config.json").write_text(config.to_json_string())
    for shards, passes in ((200, 1), (2000, 10)):
        records = create(folder, text_files, vocab, num_shards=shards, dupe_factor=passes)
        flags = {
            "input_file": folder / "records",
            "bert_config_file": folder / "config.json",
            "recipe": "original",
        }
        flags |= {"pack_sequences": True, "train_batch_size": 32}

        def seconds(name, steps, shards=shards, flags=flags):
            run = folder / f"{name}{shards}"
            return measure(*BERTSMITH, "pretrain", output_dir=run, num_train_steps=steps, **flags).seconds

        seconds("resumed", steps := 700)
        new, resumed = np.median([(seconds(f"new{i}", 1), seconds("resumed", steps + i)) for i in (1, 2)], 0)
        print(f"{records:,} records, {shards} shards: new {new:.1f} s, resumed {resumed / new:.2f}x")


if __name__ == "__main__":
    run_named(__doc__, speed, resume)
