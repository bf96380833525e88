"""Measures the data commands on a large corpus, which it makes from a small one.

python -m benchmarks.large_corpus speed TEXT_FILES        `prepare` with cleaning, by size and workers
python -m benchmarks.large_corpus datatrove TEXT_FILES    the same beside datatrove, on one core each
python -m benchmarks.large_corpus pipeline TEXT_FILES     from raw text into training, on Dask, with kills
"""

import itertools
import json
import os
import re
import resource
import signal
import threading
from pathlib import Path

from benchmarks.measuring import BERTSMITH, measure, run_named
from benchmarks.peers import PEERS

COMMON_WORD = re.compile(r" (?:the|of|and|to|in|an?|is|was|that|it|for) ")

DATATROVE = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import dedup
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
raw, work = sys.argv[1:]
config = dedup.SentDedupConfig(n_sentences=1, min_doc_words=0, min_num_sentences=0)
stages = [
    [JsonlReader(raw), dedup.SentenceDedupSignature(f"{work}/signatures", config=config)],
    [dedup.SentenceFindDedups(f"{work}/signatures", f"{work}/repeats", config=config)],
    [
        JsonlReader(raw),
        dedup.SentenceDedupFilter(f"{work}/repeats", config=config),
        JsonlWriter(f"{work}/out", compression=None),
    ],
]
for number, steps in enumerate(stages):
    LocalPipelineExecutor(steps, logging_dir=f"{work}/logs/{number}").run()
"""


def write_raw(text_files: str, path: Path, megabytes: float) -> float:
    """Writes JSON Lines with a paragraph for each document, and returns its megabytes.

    Each copy of the text has another word in the place of its commonest ones. So only the sentences without
    those repeat, and most of the text goes through all of the work.
    """
    text = "\n\n".join(Path(name).read_text() for name in text_files.split(","))
    documents = [COMMON_WORD.sub(" @@ ", " ".join(each.split())) for each in text.split("\n\n")]
    lines = [json.dumps({"text": each}, ensure_ascii=False).encode() + b"\n" for each in documents if each]
    words = itertools.cycle(dict.fromkeys(re.findall(rb"\b[a-z]{3,4}\b", text.encode())))
    path.parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        for word, line in ((word, line) for word in words for line in lines):
            if file.tell() >= megabytes * 1e6:
                break
            file.write(line.replace(b"@@", word))
        return file.tell() / 1e6


def cleaning(folder: Path) -> dict:
    return {
        "input_file": folder / "raw",
        "output_file": folder / "corpus",
        "heldout_file": folder / "heldout.txt",
        "deduplicate": True,
        "num_shards": 16,
    }


def speed(folder, text_files, *, megabytes=(200.0, 2000.0), workers=(1, 2)):
    for size in megabytes:
        written = write_raw(text_files, folder / "raw/text.jsonl", size)
        for count in workers:
            cost = measure(*BERTSMITH, "prepare", **cleaning(folder), num_workers=count)
            rate = written / cost.seconds
            print(
                f"{size:6g} MB, {count} workers{cost.seconds:7.1f} s{rate:6.1f} MB/s"
                f"{cost.peak_megabytes:6.0f} MB at the peak",
                flush=True,
            )


def datatrove(folder, text_files, *, megabytes=10.0):
    written = write_raw(text_files, folder / "raw/text.jsonl", megabytes)
    ours = measure(*BERTSMITH, "prepare", **cleaning(folder), num_workers=1)
    theirs = measure(PEERS / "datatrove/bin/python", "-c", DATATROVE, folder / "raw", folder / "datatrove")
    for name, cost in (("bertsmith", ours), ("datatrove", theirs)):
        print(f"{name:10}{written / cost.seconds:6.2f} MB/s{theirs.seconds / cost.seconds:6.1f}x")


def pipeline(folder, text_files, *, megabytes=2000.0, steps=100, vocab_size=8000, kill_after_seconds=15.0):
    """A worker is killed during each of the three data commands. Dask then starts another."""
    import distributed

    write_raw(text_files, folder / "raw/text.jsonl", megabytes)
    corpus = {"input_file": folder / "corpus"}
    commands = {
        "prepare": cleaning(folder),
        "vocab": corpus | {"output_dir": folder / "vocab", "vocab_size": vocab_size, "model_size": "tiny"},
        "create-data": corpus
        | {"vocab_file": folder / "vocab", "output_file": folder / "records/train", "num_shards": 32},
    }
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        for command, flags in commands.items():
            client.wait_for_workers(2)
            victim = min(client.run(os.getpid).values())
            killer = threading.Timer(kill_after_seconds, os.kill, (victim, signal.SIGKILL))
            killer.start()
            cost = measure(*BERTSMITH, command, **flags, dask_scheduler=cluster.scheduler_address)
            was_killed = not killer.is_alive()
            killer.cancel()
            client.wait_for_workers(2)
            usages = client.run(resource.getrusage, resource.RUSAGE_SELF).values()
            print(
                f"{command:12}{cost.seconds:6.0f} s{cost.peak_megabytes:6.0f} MB, a worker so far"
                f"{max(usage.ru_maxrss for usage in usages) * 1024 / 1e6:6.0f} MB, {was_killed:d} killed",
                flush=True,
            )
    cost = measure(
        *BERTSMITH,
        "pretrain",
        input_file=folder / "records/train",
        bert_config_file=folder / "vocab/bert_config.json",
        output_dir=folder / "run",
        num_train_steps=steps,
    )
    print(f"{'pretrain':12}{cost.seconds:6.0f} s{cost.peak_megabytes:6.0f} MB")
    for name in ("corpus", "records"):
        print(
            f"{name:12}{sum(path.stat().st_size for path in (folder / name).iterdir()) / 1e6:6.0f} MB on disk"
        )


if __name__ == "__main__":
    run_named(__doc__, speed, datatrove, pipeline)
