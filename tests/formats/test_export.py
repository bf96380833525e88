import dataclasses
import errno
import json
import os

import numpy as np
import pytest
import tensorflow as tf

from bertsmith import ExportOptions, export, files
from bertsmith.formats import checkpoint, huggingface_writer
from bertsmith.formats.loading import load_model
from bertsmith.model.task_heads import TaskInfo
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import Vocabulary
from tests.formats.models import (
    TASKS,
    VOCABULARY,
    assert_same_model,
    assert_same_weights,
    random_model,
    save_run,
)

FORMATS = ["checkpoint", "huggingface"]  # SavedModels take seconds to write, and have a file of their own.
# Published vocabularies have repeated lines, blank ones, and characters that Python takes for line ends.
ODD_VOCABULARY = Vocabulary([*VOCABULARY.tokens, "cat", "\u2028", "##\u2028", "", '"', "Zed"])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_checkpoint_export_is_laid_out_as_googles_and_has_no_optimizer_state(cli, model, run, tmp_path):
    outcome = cli("export", checkpoint=run, export_dir=(out := tmp_path / "new" / "out"))
    data = "bert_model.ckpt.data-00000-of-00001"
    assert files.list_dir(str(out)) == [
        *("bert_config.json", data, "bert_model.ckpt.index", "bertsmith.json", "vocab.txt")
    ]
    assert checkpoint.shapes(f"{out}/bert_model.ckpt").keys() == model.weights.keys()
    assert (out / data).stat().st_size == (run / "model.ckpt-7.data-00000-of-00001").stat().st_size // 3 - 2
    assert f"{sum(w.size for w in model.weights.values()):,} parameters" in outcome.out
    assert not outcome.err
    assert os.listdir(out.parent) == ["out"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"hidden_act": "gelu_erf", "layer_norm_eps": 1e-5},
        {"hidden_act": "relu", "type_vocab_size": 16},
        {"vocabulary": ODD_VOCABULARY, "casing": Casing(False), "vocab_size": 128},
        {"casing": Casing(True, False)},
        {"without": ["next-sentence head", "pooler"]},
        {"task": TASKS["classify"]},
        {"task": TASKS["tag"], "without": ["pooler"]},
        {"task": TASKS["qa"], "without": ["pooler"]},
    ],
)
def test_a_model_survives_a_chain_of_exports(settings, cli, tmp_path):
    model = random_model(**settings)
    source = save_run(model, tmp_path / "run")
    for number, format in enumerate(["huggingface", "checkpoint", "huggingface"]):
        cli("export", checkpoint=source, export_dir=(source := tmp_path / str(number)), format=format)
        assert_same_model(load_model(source), model)


@pytest.mark.parametrize(
    ("settings", "format", "warning"),
    [
        ({"hidden_act": "gelu_erf"}, "checkpoint", "always uses the tanh approximation"),
        ({"layer_norm_eps": 1e-5}, "checkpoint", "layer_norm_eps=1e-05"),
        ({"casing": Casing(True, False)}, "checkpoint", "strip_accents=False"),
        ({"without": ["masked-LM head"]}, "huggingface", "has no masked-LM head"),
    ],
)
def test_what_an_export_cannot_hold_is_said(settings, format, warning, cli, tmp_path):
    run = save_run(random_model(**settings), tmp_path / "run")
    assert warning in cli("export", checkpoint=run, export_dir=tmp_path / "out", format=format).err


def test_a_bare_checkpoint_is_described_by_flags(cli, model, run, tmp_path):
    bare, out = save_run(model, tmp_path / "bare", bare=True), tmp_path / "out"
    described = {"bert_config_file": run / "bert_config.json", "vocab_file": run / "vocab.txt"}
    cli("export", checkpoint=bare, export_dir=out, format="huggingface", do_lower_case=False, **described)
    assert json.loads((out / "tokenizer_config.json").read_text())["do_lower_case"] is False


def test_the_model_card_has_the_runs_facts_as_plain_text(cli, tmp_path):
    model = random_model(TASKS["classify"], facts={"learning_rate": 1e-4, "start": "<b>[a](b)\n# _c_"})
    cli(
        "export",
        checkpoint=save_run(model, tmp_path / "run"),
        export_dir=tmp_path / "out",
        format="huggingface",
    )
    card = (tmp_path / "out" / "README.md").read_text().splitlines()
    assert {
        "pipeline_tag: text-classification",
        "| learning_rate | 0.0001 |",
        "| exported_step | 7 |",
        r"| labels | bad, so\|so, 好 |",
        r"| start | \<b\>\[a\](b) # \_c\_ |",
    } <= set(card)


def test_an_empty_folder_or_an_earlier_export_is_replaced(cli, run, tmp_path):
    (out := tmp_path / "out").mkdir()
    (link := tmp_path / "link").symlink_to(out)
    (tmp_path / ".out.partial" / "left by a killed export").mkdir(parents=True)
    for format in FORMATS:
        cli("export", checkpoint=run, export_dir=f"{link}/", format=format)
    assert (out / "model.safetensors").exists()
    assert not (out / "bert_config.json").exists()
    assert sorted(os.listdir(tmp_path)) == ["link", "out", "run"]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("run", "files that no export wrote"),
        ("annotated", "files that no export wrote (notes.txt)"),
        ("theirs", "files that no export wrote"),
        ("run/vocab.txt", "is a file"),
        ("source", "which this command needs"),
        (".", "the current folder"),
        ("", "is empty"),
    ],
)
def test_nothing_else_is_overwritten(target, message, cli, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("source", "annotated", "theirs"):
        cli("export", checkpoint=run, export_dir=name, format="huggingface")
    (tmp_path / "annotated" / "notes.txt").write_text("mine")
    (tmp_path / "theirs" / "bertsmith.json").unlink()
    before = contents(tmp_path)
    assert message in cli("export", checkpoint="source", export_dir=target, status=1).err
    assert contents(tmp_path) == before


def fill_the_disk(monkeypatch):
    def write_json(path, value):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    monkeypatch.setattr(files, "write_json", write_json)


def garble_a_weight(monkeypatch):
    monkeypatch.setattr(huggingface_writer.np, "ascontiguousarray", lambda value: np.ones(value.shape, "f4"))


def interrupt_the_last_rename(monkeypatch):
    def rename(source, target, real=files.rename):
        if source.endswith(".hf.partial"):
            raise KeyboardInterrupt
        real(source, target)

    monkeypatch.setattr(files, "rename", rename)


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (fill_the_disk, 1, "/hf/config.json: No space left"),
        (garble_a_weight, 1, "the export differs"),
        (interrupt_the_last_rename, 130, "Interrupted"),
    ],
)
def test_a_failed_export_leaves_the_earlier_one(
    fault, status, message, cli, run, transformers_folder, tmp_path, monkeypatch
):
    before = contents(tmp_path)
    fault(monkeypatch)
    outcome = cli(
        "export", checkpoint=run, export_dir=transformers_folder, format="huggingface", status=status
    )
    assert message in outcome.err
    assert contents(tmp_path) == before


def test_two_exports_to_one_folder_do_not_mix(cli, run, tmp_path):
    with files.exclusive(str(tmp_path / ".out.lock"), refusal=""):
        assert "Another process" in cli("export", checkpoint=run, export_dir=tmp_path / "out", status=1).err


@pytest.mark.parametrize("format", FORMATS)
def test_a_remote_file_system(format, cli, model, tmp_path):
    root = f"memory://{tmp_path.name}"
    run = save_run(model, f"{root}/run")
    for _ in range(2):
        cli("export", checkpoint=run, export_dir=f"{root}/out", format=format)
    assert_same_model(load_model(f"{root}/out"), model)


def test_escape_codes_do_not_reach_the_model_card(cli, tmp_path):
    model = random_model(TaskInfo("classify", ("\x1b[2Ja", "\x9b\u202eb")), facts={"bell\a": "\0"})
    cli(
        "export",
        checkpoint=save_run(model, tmp_path / "run"),
        export_dir=tmp_path / "out",
        format="huggingface",
    )
    card = (tmp_path / "out" / "README.md").read_text()
    assert card.replace("\n", "").isprintable() and r"| labels | \\x1b\[2Ja, \\x9b\\u202eb |" in card


@pytest.mark.parametrize("format", [*FORMATS, "saved_model"])
def test_a_head_of_the_users_own_is_kept_or_named(format, tmp_path, caplog):
    model = random_model(without=["masked-LM head"], num_hidden_layers=1)
    own = {"crf/transitions": np.eye(3, dtype="f4"), "bert/pooler/dense/kernel/lora": np.ones((16, 2), "f4")}
    run = save_run(dataclasses.replace(model, weights=model.weights | own), tmp_path / "run")
    summary = export(ExportOptions(checkpoint=run, export_dir=tmp_path / "out", format=format))
    is_kept = format == "checkpoint"
    assert_same_weights(load_model(tmp_path / "out").other_weights, own if is_kept else {})
    assert summary.left_out == (() if is_kept else tuple(sorted(own)))
    assert ("left out: bert/pooler/dense/kernel/lora, crf/transitions." in caplog.text) != is_kept


def test_other_trainers_optimizer_state_is_not_taken_for_weights(model, run, tmp_path):
    slots = ("accum", "Adam", "Adam_1", "Momentum")
    state = {f"{name}/{slot}": value for name, value in model.weights.items() for slot in slots}
    state |= {"bert/encoder/layer_0/output/dense/kernel/adafactor_vr": np.ones(24, "f4")}
    state |= dict.fromkeys(("beta1_power", "train/beta2_power_1", "current_loss_scale", "good_steps"), 1.0)
    checkpoint.write(f"{run}/model.ckpt-8", model.weights | state)
    assert not export(ExportOptions(checkpoint=run, export_dir=tmp_path / "out")).left_out
    assert checkpoint.shapes(f"{tmp_path}/out/bert_model.ckpt").keys() == model.weights.keys()


def test_an_object_based_checkpoint_is_named_as_one(cli, model, tmp_path):
    tf.train.Checkpoint(encoder=tf.Variable([1.0])).write(f"{tmp_path}/garden/bert_model.ckpt")
    model.assets.save(f"{tmp_path}/garden")
    error = cli("export", checkpoint=tmp_path / "garden", export_dir=tmp_path / "out", status=1).err
    assert "TF2 object-based checkpoint" in error and "name-based" in error
