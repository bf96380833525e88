import os
import shutil

import pytest

from bertsmith.errors import BertsmithError
from bertsmith.files import outputs
from bertsmith.formats import checkpoint
from bertsmith.formats.loading import load_model
from tests.data.support import FIXTURES, contents
from tests.formats.models import TASKS, random_model, save_run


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
    with pytest.raises(BertsmithError, match=r"--output_file: .*out is also an input"):
        outputs.check_files([("--output_file", str(tmp_path / "out"))], inputs=[str(tmp_path / "in")])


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


@pytest.fixture
def finetune(cli, tmp_path):
    (tmp_path / "train.tsv").write_text("text\tlabel\ncat\ta\ndog\tb\n")
    flags = {"task": "classify", "train_file": tmp_path / "train.tsv", "output_dir": tmp_path / "out"}
    flags |= {"init_checkpoint": save_run(random_model(num_hidden_layers=1), tmp_path / "start")}
    return lambda **changes: cli("finetune", **flags | changes)


@pytest.mark.parametrize(
    "name", ["vocab.txt", "bert_config.json", "eval_results.txt", "metrics.jsonl", "run.json", "checkpoint"]
)
def test_a_new_run_replaces_no_file_of_the_users(finetune, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("my notes\n")
    assert f"{name} is yours or has been edited" in finetune(status=1).err
    assert contents(tmp_path / "out") == {name: b"my notes\n"}


def test_a_run_that_saved_nothing_gives_up_its_own_files_and_not_those_that_it_found(finetune, tmp_path):
    (tmp_path / "out").mkdir()
    shutil.copy(tmp_path / "start/vocab.txt", tmp_path / "out")
    finetune(max_run_minutes=0, status=75)
    finetune(max_run_minutes=0, status=75, init_checkpoint=save_run(random_model(), tmp_path / "deeper"))
    assert '"num_hidden_layers": 2' in (tmp_path / "out/bert_config.json").read_text()
    other = save_run(load_model(FIXTURES.parent / "releases/eafc993/ended/pretrain"), tmp_path / "other")
    assert "vocab.txt is yours" in finetune(status=1, init_checkpoint=other, max_unknown_share=1).err


@pytest.mark.parametrize("name", ["vocab.txt", "bert_config.json", "tokenizer_config.json"])
def test_a_vocabulary_is_made_again_unless_it_was_edited(cli, tmp_path, name):
    flags = {"input_file": FIXTURES / "corpus.txt", "output_dir": tmp_path}
    for size in (120, 130):
        cli("vocab", vocab_size=size, **flags)
    text = (tmp_path / name).read_text()
    (tmp_path / name).write_text(text.replace("true", "false").replace("768", "384").replace("the", "thy"))
    before = contents(tmp_path)
    assert f"{name} is yours" in cli("vocab", status=1, **flags).err and contents(tmp_path) == before


@pytest.mark.parametrize("name", ["README.md", "config.json", "bertsmith.json", "an earlier release's card"])
def test_an_export_that_was_edited_is_not_replaced(cli, tmp_path, name):
    flags = {
        "checkpoint": save_run(random_model(), tmp_path / "run"),
        "export_dir": (out := tmp_path / "out"),
    }
    if name.endswith("card"):
        name, _ = "README.md", shutil.copytree(FIXTURES.parent / "releases/eafc993/exports/huggingface", out)
    else:
        cli("export", format="huggingface", **flags)
    text = (out / name).read_text()
    (out / name).write_text(
        text.replace("{", '{"licence": "ours",', 1) if "json" in name else f"{text}Ours.\n"
    )
    before = contents(out)
    assert f"{name} is yours" in cli("export", status=1, **flags).err and contents(out) == before


@pytest.mark.parametrize("command", ["score", "predict", "evaluate"])
def test_no_output_replaces_a_file_that_any_flag_names_or_that_a_run_may_write(cli, tmp_path, command):
    run = save_run(random_model(TASKS["classify"]), tmp_path / "run")
    (words := tmp_path / "words").mkdir()
    shutil.copy(run / "vocab.txt", words)
    flags = {
        "checkpoint": run,
        "eval_file" if command == "evaluate" else "input_file": FIXTURES / "corpus.txt",
    }
    for named in (words, words / "vocab.txt"):
        error = cli(command, vocab_file=named, output_file=words / "vocab.txt", status=1, **flags).err
        assert "is also an input" in error
    assert "is part of a model" in cli(command, output_file=run / "starts.json", status=1, **flags).err


def test_pretrain_neither_exports_over_its_start_nor_evaluates_into_a_model(cli, tmp_path):
    cli(
        "export",
        checkpoint=save_run(random_model(), tmp_path / "run"),
        export_dir=(start := tmp_path / "start"),
    )
    flags, before = {"init_checkpoint": start, "input_file": FIXTURES / "original.tfrecord"}, contents(start)
    error = cli("pretrain", output_dir=tmp_path / "out", export_dir=start, status=1, **flags).err
    assert "which this command needs" in error
    assert "holds a model" in cli("pretrain", do_eval=True, output_dir=start, status=1, **flags).err
    assert contents(start) == before


def test_an_old_script_takes_the_lock_of_its_folder(tmp_path):
    from bertsmith.tf1.estimator.estimator import Estimator

    with outputs.one_trainer(str(tmp_path)), pytest.raises(BertsmithError, match="Another trainer is using"):
        Estimator(lambda features, mode: None, str(tmp_path)).train(lambda: None)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's links to open files")
def test_a_link_to_an_open_stream_is_no_output(tmp_path):
    with open(tmp_path / "log", "w") as log, pytest.raises(BertsmithError, match="is not a file"):
        outputs.check_files([("--output_file", f"/proc/self/fd/{log.fileno()}")], inputs=[])
