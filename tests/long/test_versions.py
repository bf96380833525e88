"""The pipeline and every export, on the lowest versions that we declare and on the newest Python."""

import json
import shutil
import subprocess
import tomllib

import numpy as np
import pytest

from tests.finetuning import samples
from tests.peers.environments import PEERS, ROOT, peer_environment
from tests.pretraining import support

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
DECLARED = [
    *PROJECT["dependencies"],
    *(each for name in ("onnx", "parquet", "plot", "zh") for each in EXTRAS[name]),
]
TINY = "google/bert_uncased_L-2_H-128_A-2"


@pytest.mark.parametrize("versions", ["lowest", "newest"])
def test_from_text_to_every_export(versions, tmp_path):
    wanted = [
        each.replace(">=", "==", 1) if versions == "lowest" and "python_version" not in each else each
        for each in DECLARED
    ]
    subprocess.run([ROOT / "scripts/make_peer.sh", versions, PEERS / versions, *wanted], check=True)

    def bertsmith(line):
        command = [PEERS / versions / "bin/python", "-m", "bertsmith", *line.split()]
        settings = {"cwd": tmp_path, "env": peer_environment() | {"PYTHONPATH": str(ROOT)}}
        done = subprocess.run(command, capture_output=True, text=True, **settings)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        return done.stdout

    shutil.copy(support.CORPUS, tmp_path / "raw.txt")
    (tmp_path / "page.html").write_text("<html><body><p>Dr. Lee left. The bell rang.</p></body></html>")
    (tmp_path / "train.tsv").write_text(samples.table(30, 0))
    bertsmith("prepare --input_file=page.html --output_file=page.txt --language=en")
    assert (tmp_path / "page.txt").read_text().split("\n")[:2] == ["Dr. Lee left.", "The bell rang."]
    bertsmith(
        f"create-data --input_file=raw.txt --vocab_file={TINY} --output_file=records --max_seq_length=272"
    )
    bertsmith(
        f"pretrain --init_checkpoint={TINY} --input_file=records --output_dir=run "
        "--num_train_steps=2 --train_batch_size=2"
    )
    bertsmith(
        "finetune --task=classify --init_checkpoint=run --train_file=train.tsv --output_dir=tuned "
        "--num_train_epochs=1"
    )
    for format in ("checkpoint", "huggingface", "saved_model", "onnx --quantize=int8"):
        name = format.split()[0]
        assert "read back" in bertsmith(f"export --checkpoint=tuned --export_dir={name} --format={format}")
    bertsmith("predict --checkpoint=onnx --input_file=train.tsv --output_file=labels.jsonl")
    found = [json.loads(line)["label"] for line in (tmp_path / "labels.jsonl").read_text().splitlines()]
    assert (
        np.mean(
            [
                line.endswith(label)
                for line, label in zip(samples.table(30, 0).splitlines()[1:], found, strict=True)
            ]
        )
        > 0.8
    )
