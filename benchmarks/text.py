"""Times the tokenizers, `prepare` and `vocab`, beside their peers.

python -m benchmarks.text tokenize VOCAB_FILE TEXT_FILE
python -m benchmarks.text prepare WIKIEXTRACTOR_FILE COPIES
python -m benchmarks.text vocab TRAINING_FILES HELDOUT_FILES VOCAB_SIZE
python -m benchmarks.text many-words TEXT_FILE MILLIONS
"""

import csv
import json
import os
import random
import re
import time
from pathlib import Path

from xopen import xopen

from benchmarks.measuring import BERTSMITH, measure, run_named
from benchmarks.peers import run_peer
from bertsmith.text.sentences import split_sentences
from bertsmith.tokenization import Casing, Encoder, FullTokenizer, Vocabulary

FORMATS = ("a.txt", "a.txt.zst", "wiki_00", "a.jsonl", "a.csv", "a.tsv", "a.parquet", "a.conll")
BYTES_IN_A_BATCH = 1 << 19
ORIGINAL_TOKENIZER = """
import sys, time
from absl import flags
from bert import tokenization
flags.FLAGS(["benchmark"])
tokenizer, began = tokenization.FullTokenizer(sys.argv[1]), time.perf_counter()
for line in open(sys.argv[2], encoding="utf-8"):
    tokenizer.convert_tokens_to_ids(tokenizer.tokenize(line))
print(time.perf_counter() - began)
"""
HUGGING_FACE_TOKENIZER = """
import sys, time, tokenizers
tokenizer, began = tokenizers.BertWordPieceTokenizer(sys.argv[1])._tokenizer, time.perf_counter()
lines = open(sys.argv[2], encoding="utf-8").read().splitlines()
[encoding.ids for encoding in tokenizer.encode_batch_fast(lines, add_special_tokens=False)]
print(time.perf_counter() - began)
"""
HUGGING_FACE_TRAINER = """
import sys, tokenizers
folder, size, *paths = sys.argv[1:]
tokenizer = tokenizers.BertWordPieceTokenizer()
tokenizer.train(paths, vocab_size=int(size), show_progress=False)
tokenizer.save_model(folder)
"""


def seconds_of(work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def run_command(command: str, **flags) -> tuple[float, float]:
    return measure(*BERTSMITH, command, **flags)[:2]


def read_batches(path: str) -> list[list[str]]:
    """Returns a file's lines, in batches as large as those that the commands tokenize."""
    batches = []
    with open(path, encoding="utf-8") as file:
        while lines := file.readlines(BYTES_IN_A_BATCH):
            batches.append([line.rstrip("\n") for line in lines])
    return batches


def tokenize(_: Path, vocab_file: str, text_file: str) -> None:
    from bertsmith.text.graph_tokenizer import GraphTokenizer

    vocabulary = Vocabulary.load(vocab_file)
    batches = read_batches(text_file)
    lines = [line for batch in batches for line in batch]
    full, encoder = FullTokenizer(vocab_file), Encoder(vocabulary, Casing())
    graph = GraphTokenizer(vocabulary, Casing())
    paths = list(map(os.path.abspath, (vocab_file, text_file)))
    seconds = {
        "the original": (original := float(run_peer("original", "-c", ORIGINAL_TOKENIZER, *paths))),
        "Hugging Face": float(run_peer("transformers", "-c", HUGGING_FACE_TOKENIZER, *paths)),
        "FullTokenizer": seconds_of(lambda: [full.convert_tokens_to_ids(full.tokenize(x)) for x in lines]),
        "Encoder.encode_lines": seconds_of(lambda: list(map(encoder.encode_lines, batches))),
        "Encoder.encode": seconds_of(lambda: sum(map(len, map(encoder.encode, lines)))),
        "GraphTokenizer": seconds_of(lambda: list(map(graph.tokenize, batches))),
    }
    for name, taken in seconds.items():
        print(f"{name:22}{os.path.getsize(text_file) / 1e6 / taken:7.1f} MB/s{original / taken:7.1f}x")


def save_as(path: Path, raw_file: str, copies: int) -> float:
    """Writes the articles in the format that `path` names, and returns the megabytes of their text."""
    # An article's first line is its title.
    articles = re.findall(r"<doc .*?>\n.*?\n(.*?)</doc>", Path(raw_file).read_text(), re.DOTALL)
    texts = ["\n".join(filter(None, article.splitlines())) for article in articles]
    rows = [{"id": index, "text": text} for index, text in enumerate(texts)]
    text = "".join(f"{row['text']}\n\n" for row in rows)
    if path.suffix == ".parquet":  # In one row group, which is the worst case for memory.
        import pyarrow.parquet

        table = pyarrow.Table.from_pylist(rows * copies)
        pyarrow.parquet.write_table(table, path, use_dictionary=False, write_batch_size=64)
    elif path.suffix in (".csv", ".tsv"):
        with open(path, "w", newline="") as file:
            writer = csv.DictWriter(file, ["id", "text"], delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(rows * copies)
    else:
        sentences = [each.split() for line in text.split("\n") for each in split_sentences(line)]
        content = {
            "": Path(raw_file).read_text(),
            ".jsonl": "".join(json.dumps(row) + "\n" for row in rows),
            ".conll": "".join("".join(f"{word}\tO\n" for word in words) + "\n" for words in sentences),
        }.get(path.suffix, text).encode()
        with xopen(path, "wb", threads=0) as saved:
            saved.writelines([content] * copies)
    return copies * len(text.encode()) / 1e6


def prepare(folder: Path, raw_file: str, copies: str) -> None:
    """Times each format, on two workers."""
    for name in FORMATS:
        path = folder / name
        megabytes = save_as(path, raw_file, int(copies))
        seconds, peak = run_command("prepare", input_file=path, output_file=folder / "out", num_workers=2)
        print(f"{name:10}{megabytes / seconds:6.1f} MB/s of text{peak:6.0f} MB at the peak", flush=True)
        path.unlink()


def vocab(folder: Path, training_files: str, heldout_files: str, vocab_size: str) -> None:
    heldout = [batch for path in heldout_files.split(",") for batch in read_batches(path)]
    paths = [os.path.abspath(path) for path in training_files.split(",")]

    def report(name: str, seconds: float, place: Path) -> int:
        encoder = Encoder(Vocabulary.load(str(place / "vocab.txt")), Casing())
        tokens = sum(len(encoder.encode_lines(batch)[0]) for batch in heldout)
        print(f"{name:16}{seconds:6.1f} s{tokens:11,} held-out tokens", end="")
        return tokens

    theirs = report(
        "Hugging Face",
        seconds_of(lambda: run_peer("transformers", "-c", HUGGING_FACE_TRAINER, folder, vocab_size, *paths)),
        folder,
    )
    print()
    flags = {"input_file": training_files, "output_dir": folder / "ours", "vocab_size": vocab_size}
    for method, min_count in [("frequency", 2), ("likelihood", 2), ("likelihood", 100)]:
        seconds, peak = run_command("vocab", method=method, min_count=min_count, **flags)
        tokens = report(f"{method}, {min_count}", seconds, flags["output_dir"])
        print(f"{tokens / theirs:7.3f}x{peak:7.0f} MB at the peak")


def many_words(folder: Path, text_file: str, millions: str) -> None:
    """`vocab` at its limit of different words. Each is the start of a real word and the end of another."""
    words, choices = re.findall(r"[a-z]{6,}", Path(text_file).read_text()), random.Random(0).choices
    with open(f"{folder}/text", "w") as file:
        for _ in range(round(float(millions) * 1000)):
            pairs = zip(choices(words, k=1000), choices(words, k=1000), strict=True)
            print(*(first[:5] + second[-4:] for first, second in pairs), file=file)
    seconds, peak = run_command("vocab", input_file=f"{folder}/text", output_dir=folder)
    print(f"{seconds:6.1f} s{peak:7.0f} MB at the peak")


if __name__ == "__main__":
    run_named(__doc__, tokenize, prepare, vocab, many_words)
