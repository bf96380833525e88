import os

import pytest

from bertsmith import outputs
from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint
from tests.data.support import FIXTURES, contents
from tests.formats.models import random_model, save_run


@pytest.mark.parametrize("command", ["vocab", "pretrain", "finetune"])
@pytest.mark.parametrize(
    "name", ["bert_model.ckpt.index", "model.safetensors", "saved_model.pb", "pytorch_model.bin"]
)
def test_no_command_writes_into_a_folder_that_holds_a_model(cli, tmp_path, command, name):
    (folder := tmp_path / "model").mkdir()
    for file in (name, "vocab.txt"):
        (folder / file).write_text("precious")
    (tmp_path / "train.tsv").write_text("text\tlabel\ncat\ta\ndog\tb\n")
    start, before = save_run(random_model(), tmp_path / "start"), contents(folder)
    flags = {
        "vocab": {"input_file": FIXTURES / "corpus.txt"},
        "pretrain": {
            "do_train": True,
            "input_file": FIXTURES / "original.tfrecord",
            "init_checkpoint": start,
        },
        "finetune": {"task": "classify", "train_file": tmp_path / "train.tsv", "init_checkpoint": start},
    }
    assert f"holds a model ({name})" in cli(command, output_dir=folder, status=1, **flags[command]).err
    assert contents(folder) == before


def test_a_run_may_start_beside_a_vocabulary_and_resume_beside_a_model(tmp_path):
    for names in (["vocab.txt", "bert_config.json"], ["bert_model.ckpt.index", "model.ckpt-5.index"]):
        for name in names:
            (tmp_path / name).touch()
        outputs.check_folder("--output_dir", str(tmp_path), may_hold_run=True)
    with pytest.raises(BertsmithError, match="holds a model"):
        outputs.check_folder("--output_dir", str(tmp_path))


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_recognised_under_another_name(tmp_path, link):
    (tmp_path / "in").touch()
    link(tmp_path / "in", tmp_path / "out")
    with pytest.raises(BertsmithError, match=r"--out: .*out is also an input"):
        outputs.check_files([("--out", f"{tmp_path}/out")], inputs=[f"{tmp_path}/in"])


@pytest.mark.parametrize("may_hold_run", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        "tf_model.h5",
        "flax_model.msgpack",
        "model-00001-of-00002.safetensors",
        "pytorch_model-00002-of-00002.bin",
        "model.onnx",
        "encoder.index encoder.data-00000-of-00001",
        "best/model.ckpt-4.index",
        "best/model.ckpt-4.index run.json checkpoint",  # A run that was cleared of all but its best.
    ],
)
def test_other_kinds_of_model_are_recognised(tmp_path, names, may_hold_run):
    (tmp_path / "best").mkdir()
    for name in names.split():
        (tmp_path / name).touch()
    with pytest.raises(BertsmithError, match="holds a model"):
        outputs.check_folder("--output_dir", str(tmp_path), may_hold_run=may_hold_run)


def test_a_run_that_was_killed_before_its_first_checkpoint_may_start_again(tmp_path):
    save_run(random_model(), tmp_path / "best", bare=True)
    (tmp_path / "run.json").touch()
    outputs.check_folder("--output_dir", str(tmp_path), may_hold_run=True)
    with pytest.raises(BertsmithError, match="holds a model"):
        outputs.check_folder("--output_dir", str(tmp_path))


@pytest.mark.parametrize(
    "extra", [{}, {"global_step": 9, "optimizer/held_out_loss": 1.5}], ids=["release", "best"]
)
def test_a_model_that_is_named_like_a_run_is_not_resumed(cli, tmp_path, extra):
    checkpoint.write(f"{tmp_path}/model.ckpt-9", random_model().weights | extra)
    before, records = contents(tmp_path), FIXTURES / "original.tfrecord"
    error = cli("pretrain", do_train=True, input_file=records, output_dir=tmp_path, status=1).err
    assert "holds a model (model.ckpt-9) with no optimizer state" in error and contents(tmp_path) == before


@pytest.mark.parametrize("name", ["vocab.txt", "bertsmith.json", "model.ckpt-7.data-00000-of-00001"])
def test_no_output_file_replaces_part_of_a_model(cli, tmp_path, name):
    before = contents(save_run(random_model(), tmp_path))
    flags = {"input_file": FIXTURES / "corpus.txt", "vocab_file": FIXTURES / "vocab.txt"}
    assert "is part of a model" in cli("create-data", output_file=tmp_path / name, status=1, **flags).err
    assert contents(tmp_path) == before
