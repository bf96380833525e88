import os

import pytest

from bertsmith import outputs
from bertsmith.errors import BertsmithError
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
