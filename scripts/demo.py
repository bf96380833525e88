"""`make demo`: from raw text to a model that fills in a blank, with bertsmith's commands alone.

The text is the one argument, or else the manual and the docstrings that come with Python.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from sample_text import write_sample_text


def with_a_blank(heldout_file):
    """A short held-out sentence, with [MASK] for its middle word or Chinese character."""
    lines = Path(heldout_file).read_text(encoding="utf-8").splitlines()
    line = min(lines, key=lambda line: abs(len(line.encode()) - 60))[:200]
    words = list(re.finditer(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+|^\S", line))
    start, end = words[len(words) // 2].span()
    return f"{line[:start]}[MASK]{line[end:]}"


def bertsmith(*words, **flags):
    words = [*words, *(f"--{name}={value}" for name, value in flags.items())]
    print(f"\n$ bertsmith {shlex.join(words)}", flush=True)
    if status := subprocess.call([sys.executable, "-m", "bertsmith", *words]):
        sys.exit(status)


def main(own_text=None):
    if own_text and Path(own_text).resolve().is_relative_to(Path("demo").resolve()):
        sys.exit("The demo empties the folder demo. Keep your text elsewhere.")
    shutil.rmtree("demo", ignore_errors=True)
    Path("demo").mkdir()
    if not own_text:
        write_sample_text("demo/python.jsonl")

    bertsmith(
        "prepare",
        input_file=own_text or "demo/python.jsonl",
        output_file="demo/train.txt",
        heldout_file="demo/heldout.txt",
        heldout_fraction=0.05,
    )
    size = 2000 if not own_text else 8000  # Chinese needs room for its characters.
    bertsmith(
        "vocab", input_file="demo/train.txt", vocab_size=size, model_size="tiny", output_dir="demo/vocab"
    )
    bertsmith(
        "create-data",
        input_file="demo/train.txt",
        output_file="demo/train.tfrecord",
        vocab_file="demo/vocab",
        max_seq_length=64,
        max_predictions_per_seq=10,
        dupe_factor=5,
    )
    bertsmith(
        "pretrain",
        input_file="demo/train.tfrecord",
        bert_config_file="demo/vocab/bert_config.json",
        output_dir="demo/run",
        num_train_steps=2000,
        eval_every_steps=500,
        eval_batch_size=64,
    )
    bertsmith("export", checkpoint="demo/run/best", export_dir="demo/export", format="huggingface")
    questions = ["Return [MASK] if the file exists.", "Otherwise, an exception is [MASK]."]
    for text in [with_a_blank("demo/heldout.txt")] if own_text else questions:
        bertsmith("fill-mask", text, checkpoint="demo/export")


if __name__ == "__main__":
    main(*sys.argv[1:])
