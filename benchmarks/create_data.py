"""Times `create-data` beside the original and Hugging Face, and measures its memory.

python -m benchmarks.create_data speed TEXT_FILES VOCAB_FILE [--peers=...] [--peer_share=N] [--length=N]
python -m benchmarks.create_data memory TEXT_FILES VOCAB_FILE [--megabytes=100,1000]
"""

import itertools
import math
import os
import shutil
from pathlib import Path

from benchmarks.measuring import BERTSMITH, describe, measure, run_named
from benchmarks.peers import PEERS

LAYOUTS = ("one file", "50,000 files", "one document")
COMPARED = (
    "mean_length",
    "mean_segment_b_length",
    "mean_predictions",
    "random_next_share",
    "mask_token_share",
)

# The nearest equivalent: ten masked, shuffled copies on disk. It cuts the text into equal rows, not pairs.
HUGGING_FACE = """
import itertools, sys
import datasets, transformers
text_file, vocab_file, length, folder, workers = sys.argv[1:]
room, parallel = int(length) - 2, {"batched": True, "num_proc": int(workers)}
tokenizer = transformers.BertTokenizer({line.rstrip("\\n"): i for i, line in enumerate(open(vocab_file))})
collator = transformers.DataCollatorForLanguageModeling(tokenizer, return_tensors="np")

def cut(batch):
    ids = list(itertools.chain(*tokenizer(batch["text"], add_special_tokens=False)["input_ids"]))
    rows = (ids[start : start + room] for start in range(0, len(ids) - room + 1, room))
    return {"input_ids": [[tokenizer.cls_token_id, *row, tokenizer.sep_token_id] for row in rows]}

text = datasets.Dataset.from_text(text_file, cache_dir=folder + "/cache")
rows = text.map(cut, remove_columns=["text"], **parallel)
copies = datasets.concatenate_datasets([rows] * 10).shuffle(seed=0)
masked = copies.map(lambda batch: dict(collator(batch["input_ids"])), **parallel)
masked.save_to_disk(folder + "/rows")
open(folder + "/count", "w").write(str(len(masked)))
"""


def run_create_data(**flags) -> tuple[float, float]:
    return measure(*BERTSMITH, "create-data", **flags)[:2]


def read_documents(paths: list[str]) -> list[bytes]:
    return [part.strip() + b"\n\n" for path in paths for part in Path(path).read_bytes().split(b"\n\n")]


def write_corpus(paths: list[str], folder: Path, megabytes: int, layout: str) -> None:
    """Repeats the text of `paths` until `folder` holds that much of it."""
    lines = b"".join(read_documents(paths)).splitlines(keepends=True)
    endless = itertools.cycle(filter(bytes.strip, lines) if layout == "one document" else lines)
    count, written = 50_000 if layout == "50,000 files" else 1, 0
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for index in range(count):
        with open(folder / f"{index:05}.txt", "wb") as file:
            while written < megabytes * 1e6 * (index + 1) / count:
                written += file.write(next(endless))


def memory(folder, text_files, vocab_file, *, megabytes=(100, 1000), layouts=LAYOUTS) -> None:
    for layout, size in itertools.product(layouts, megabytes):
        write_corpus(text_files.split(","), folder / "corpus", size, layout)
        flags = {"input_file": folder / "corpus", "vocab_file": vocab_file, "dupe_factor": 1}
        _, peak = run_create_data(**flags, output_file=folder / "out", num_shards=16, num_workers=2)
        print(f"{layout:14}{size:6} MB of text{peak:6.0f} MB at the peak")


def speed(
    folder, text_files, vocab_file, *, peers=("original", "huggingface"), peer_share=1, length=128, rounds=3
) -> None:
    """The peers get one document in `peer_share`."""
    documents = read_documents(text_files.split(","))
    for name, chosen in {"all": documents, "part": documents[::peer_share]}.items():
        (folder / name).write_bytes(b"".join(chosen))
    flags = {
        "vocab_file": vocab_file,
        "max_seq_length": length,
        "max_predictions_per_seq": math.ceil(0.15 * length),
    }
    results = {}  # Seconds, peak megabytes and records.
    if "original" in peers:
        command = [PEERS / "original/bin/python", "-m", "bert.create_pretraining_data"]
        cost = measure(*command, **flags, input_file=folder / "part", output_file=folder / "original")[:2]
        results["the original"] = (*cost, describe(folder / "original")["records"])
    if "huggingface" in peers:
        command = [PEERS / "transformers/bin/python", "-c", HUGGING_FACE, folder / "part", vocab_file]
        cost = measure(*command, length, folder, len(os.sched_getaffinity(0)))[:2]
        results["Hugging Face"] = (*cost, int((folder / "count").read_text()))
    peer_speeds = {name: count / seconds for name, (seconds, _, count) in results.items()}

    ten_times = ",".join([str(folder / "all")] * 10)
    cases = {
        "ours": {"input_file": folder / "all", "output_file": folder / "ours"},
        "ours, ten times the text": {
            "input_file": ten_times,
            "output_file": folder / "ten",
            "num_shards": 16,
        },
    }
    for name, case in cases.items():
        # The peers set no text aside.
        costs = sorted(run_create_data(hold_out=False, **flags, **case) for _ in range(rounds))
        results[name] = (*costs[rounds // 2], describe(case["output_file"])["records"])

    header = f"{'':25}{'records':>10}{'seconds':>9}{'a second':>10}{'peak MB':>9}"
    print(header, *(f"{name:>13}" for name in peer_speeds))
    for name, (seconds, peak, count) in results.items():
        ratios = (f"{count / seconds / peer_speed:12.1f}x" for peer_speed in peer_speeds.values())
        print(f"{name:25}{count:10,}{seconds:9.2f}{count / seconds:10,.0f}{peak:9.0f}", *ratios)
    if "original" in peers and peer_share == 1:
        print_agreement(folder, vocab_file)


def print_agreement(folder, vocab_file) -> None:
    theirs = describe(folder / "original", vocab_file=vocab_file, max_records=0)
    ours = describe(folder / "ours", vocab_file=vocab_file, max_records=0)
    print(f"\n{'':25}{'the original':>12}{'ours':>12}")
    for name in ("records", *COMPARED):
        print(f"{name:25}{theirs[name]:12.6g}{ours[name]:12.6g}{ours[name] / theirs[name] - 1:+8.1%}")


if __name__ == "__main__":
    run_named(__doc__, speed, memory)
