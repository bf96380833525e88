"""Times `create-data` beside the original and Hugging Face, and measures its memory.

python -m benchmarks.create_data speed TEXT_FILES VOCAB_FILE [--peers=...] [--peer_share=N] [--length=N]
python -m benchmarks.create_data memory TEXT_FILES VOCAB_FILE
"""

import argparse
import itertools
import math
import shutil
import tempfile
from pathlib import Path

from benchmarks.measuring import BERTSMITH, measure
from benchmarks.peers import PEERS
from bertsmith.machine.workers import usable_cpus
from bertsmith.records import statistics
from bertsmith.records.sets import open_records
from bertsmith.text.vocabulary import Vocabulary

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


def memory(arguments: argparse.Namespace, folder: Path) -> None:
    for layout, megabytes in itertools.product(LAYOUTS, (100, 1000)):
        write_corpus(arguments.text_files.split(","), folder / "corpus", megabytes, layout)
        flags = {"input_file": folder / "corpus", "vocab_file": arguments.vocab_file, "dupe_factor": 1}
        _, peak = run_create_data(**flags, output_file=folder / "out", num_shards=16, num_workers=2)
        print(f"{layout:14}{megabytes:6} MB of text{peak:6.0f} MB at the peak")


def speed(arguments: argparse.Namespace, folder: Path) -> None:
    documents = read_documents(arguments.text_files.split(","))
    for name, chosen in {"all": documents, "part": documents[:: arguments.peer_share]}.items():
        (folder / name).write_bytes(b"".join(chosen))
    flags = {
        "vocab_file": arguments.vocab_file,
        "max_seq_length": arguments.length,
        "max_predictions_per_seq": math.ceil(0.15 * arguments.length),
    }
    results = {}  # Seconds, peak megabytes and records.
    if "original" in arguments.peers:
        command = [PEERS / "original/bin/python", "-m", "bert.create_pretraining_data"]
        cost = measure(*command, **flags, input_file=folder / "part", output_file=folder / "original")[:2]
        results["the original"] = (*cost, open_records(str(folder / "original")).count)
    if "huggingface" in arguments.peers:
        command = [
            PEERS / "transformers/bin/python",
            "-c",
            HUGGING_FACE,
            folder / "part",
            arguments.vocab_file,
        ]
        cost = measure(*command, arguments.length, folder, usable_cpus())[:2]
        results["Hugging Face"] = (*cost, int((folder / "count").read_text()))
    peers = list(results)

    large = {"input_file": ",".join([str(folder / "all")] * 10), "num_shards": 16}
    cases = {
        "ours": {},
        "ours, one worker": {"num_workers": 1},
        "ours, whole words": {"do_whole_word_mask": True},
        "ours, gzip": {"compression": "gzip"},
        "ours, ten times the text": large,
        "the same, one worker": large | {"num_workers": 1},
    }
    for name, case in cases.items():
        own = flags | {"input_file": folder / "all", "output_file": folder / name.replace(",", "")} | case
        _, median, _ = sorted(run_create_data(**own) for _ in range(3))
        results[name] = (*median, open_records(str(own["output_file"])).count)

    print(f"{'':25}{'records':>10}{'seconds':>9}{'a second':>10}{'peak MB':>9}", *(f"{p:>13}" for p in peers))
    for name, (seconds, peak, count) in results.items():
        ratios = (f"{count / seconds / (results[peer][2] / results[peer][0]):12.1f}x" for peer in peers)
        print(f"{name:25}{count:10,}{seconds:9.2f}{count / seconds:10,.0f}{peak:9.0f}", *ratios)

    if "original" in arguments.peers and arguments.peer_share == 1:
        vocabulary = Vocabulary.load(arguments.vocab_file)
        theirs, ours = (
            statistics.measure(open_records(str(folder / name)), vocabulary) for name in ("original", "ours")
        )
        print(f"\n{'':25}{'the original':>12}{'ours':>12}")
        for name in ("sampled_records", *COMPARED):
            print(f"{name:25}{theirs[name]:12.6g}{ours[name]:12.6g}{ours[name] / theirs[name] - 1:+8.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "memory"])
    parser.add_argument("text_files", help="a comma list")
    parser.add_argument("vocab_file")
    parser.add_argument("--peers", default="original,huggingface")
    parser.add_argument("--peer_share", type=int, default=1, help="give the peers one document in this many")
    parser.add_argument("--length", type=int, default=128)
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"speed": speed, "memory": memory}[parsed.what](parsed, Path(scratch))
