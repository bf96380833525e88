"""Each command's function gives what the command gives. The commands are the examples in --help."""

import dataclasses
import json
import shlex
import shutil
from pathlib import Path

import pytest

import bertsmith
from bertsmith.cli.commands import COMMANDS
from tests.data.support import FIXTURES, contents
from tests.formats.models import random_model, save_run
from tests.pretraining import support

SMALL = {
    "vocab": {"vocab_size": 150},
    "create-data": {"max_seq_length": 32, "max_predictions_per_seq": 5, "dupe_factor": 2},
    "pretrain": {"num_train_steps": 2, "num_warmup_steps": 1, "train_batch_size": 4},
    "finetune": {"num_train_epochs": 1},
    "compare": {"num_train_epochs": 1, "num_seeds": 1, "learning_rates": "1e-3", "checkpoints": "run"},
}
RECORDS, RUN = Path("records/train"), Path("run")
IN_PYTHON = {
    "prepare": {"input_file": [Path("my_text")], "output_file": "corpus.txt", "heldout_file": "heldout.txt"},
    "vocab": {"input_file": Path("corpus.txt"), "output_dir": Path("vocab"), "model_size": "tiny"},
    "create-data": {"input_file": Path("corpus.txt"), "vocab_file": Path("vocab"), "output_file": RECORDS},
    "inspect": {"input_file": RECORDS, "verify": True},
    "pretrain": {
        "do_train": True,
        "input_file": RECORDS,
        "bert_config_file": Path("vocab/bert_config.json"),
        "output_dir": RUN,
    },
    "finetune": {
        "task": "classify",
        "init_checkpoint": RUN,
        "train_file": "train.tsv",
        "output_dir": "classifier",
    },
    "compare": {
        "task": "classify",
        "train_file": "train.tsv",
        "eval_file": "dev.tsv",
        "output_dir": "comparison",
    },
    "evaluate": {"checkpoint": "classifier", "eval_file": Path("dev.tsv"), "output_file": Path("scores.txt")},
    "score": {"checkpoint": RUN, "input_file": Path("heldout.txt"), "output_file": Path("scores.jsonl")},
    "export": {"checkpoint": RUN, "export_dir": Path("my-bert"), "format": "huggingface"},
    "predict": {
        "checkpoint": Path("classifier"),
        "input_file": Path("heldout.txt"),
        "plain_text": True,
        "output_file": Path("labels.jsonl"),
    },
    "fill-mask": {"checkpoint": RUN, "text": "It was [MASK]."},
    "embed": {"checkpoint": RUN, "input_file": Path("heldout.txt"), "output_file": Path("vectors.npy")},
    "attention": {"checkpoint": RUN, "text": "The cat sat on the mat."},
}


def files_without_times(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    timed = ("events.", "metrics.jsonl", "starts.json")
    return {
        str(p.relative_to(folder)): p.read_bytes().replace(bytes(folder), b"")
        for p in paths
        if not p.name.startswith(timed)
    }


@pytest.mark.slow
@support.without_xla()
@support.in_this_process()
def test_both_ways_write_the_same_files_and_give_the_same_results(cli, tmp_path, monkeypatch):
    (first := tmp_path / "commands").mkdir()
    shutil.copy(FIXTURES / "corpus.txt", first / "my_text")
    (first / "train.tsv").write_text("text\tlabel\nthe ferry\tboat\nthe dough\tbread\n")
    (first / "dev.tsv").write_text("text\tlabel\na ferry\tboat\na dough\tbread\n")
    second, printed, returned = shutil.copytree(first, tmp_path / "python"), {}, {}
    for name, command in COMMANDS.items():
        monkeypatch.chdir(first)
        _, *words = shlex.split(command.help()[1].replace("\\\n", ""))
        printed[name] = cli(*words, *["--json"] * (name == "inspect"), **SMALL.get(name, {})).out
        monkeypatch.chdir(second)
        options = command.options_class(**IN_PYTHON[name], **SMALL.get(name, {}))
        returned[name] = getattr(bertsmith, command.function)(options)

    written = files_without_times(first)
    assert written == files_without_times(second) and {"labels.jsonl", "attention.png"} <= written.keys()
    assert json.loads(printed["inspect"].replace(str(first), str(second))) == json.loads(
        json.dumps(returned["inspect"])
    )
    ((best, *_),) = returned["fill-mask"]
    assert printed["fill-mask"].splitlines()[1].split() == [best.token, f"{best.probability:.4f}"]


@pytest.mark.parametrize("vocabulary", ["cased", "cased/vocab.txt", "cased/model.ckpt-7"])
def test_create_data_takes_the_casing_of_any_name_of_a_vocabulary(cli, tmp_path, vocabulary):
    model = random_model()
    save_run(dataclasses.replace(model, casing=type(model.casing)(False)), tmp_path / "cased")
    paths = {"input_file": FIXTURES / "corpus.txt", "vocab_file": tmp_path / vocabulary}
    cli("create-data", output_file=tmp_path / "command/train", **paths)
    bertsmith.create_data(bertsmith.CreateDataOptions(output_file=tmp_path / "python/train", **paths))
    assert contents(tmp_path / "python") == contents(tmp_path / "command")
    assert not bertsmith.inspect(bertsmith.InspectOptions(input_file=tmp_path / "python"))["casing"][
        "do_lower_case"
    ]
