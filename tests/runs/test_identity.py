"""A run's results belong to the flags that are given with them."""

import dataclasses
import json
import shutil

import pytest

import bertsmith
from bertsmith.errors import BertsmithError, TrainingStopped
from bertsmith.formats import checkpoint
from bertsmith.formats.loading import load_model
from bertsmith.runs.stored import read_settings
from tests.finetuning import samples
from tests.finetuning.conftest import flags  # noqa: F401
from tests.formats.models import save_run
from tests.pretraining import support

# ruff: noqa: F811


def finetune(flags, stop_after=None):
    def progress(stage, done, *_):
        if stop_after and stage == "training" and done > stop_after:
            raise TrainingStopped(done, "the test")

    return bertsmith.finetune(bertsmith.FinetuneOptions(**flags), progress=progress)


def other_weights(folder):
    model = samples.small_model()
    shutil.rmtree(folder, ignore_errors=True)
    save_run(dataclasses.replace(model, weights={name: w + 1 for name, w in model.weights.items()}), folder)


def test_a_finished_run_notices_its_start_and_its_casing(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    asked = flags("classify", num_train_epochs=1, eval_file=None, init_checkpoint="bert-mine")
    (tmp_path / "start").rename("bert-mine")  # Named like a model on the hub.
    (tmp_path / "train").write_text((tmp_path / "train").read_text().replace("cat", "Cat"))
    finetune(asked)
    with pytest.raises(BertsmithError, match="the training data changed"):
        finetune(asked | {"do_lower_case": False})
    other_weights(tmp_path / "bert-mine")
    with pytest.raises(BertsmithError, match="other weights"):
        finetune(asked)


@pytest.mark.slow
def test_an_unfinished_run_keeps_its_columns_its_start_and_its_earlier_best(flags, tmp_path, monkeypatch):
    asked = flags("classify", num_train_epochs=3, save_checkpoints_steps=1)
    header = (tmp_path / "train").read_text().partition("\n")[0]
    for path in (tmp_path / "train", tmp_path / "eval"):
        path.write_text(path.read_text().partition("\n")[2])
    with pytest.raises(TrainingStopped):
        finetune(asked | {"column_names": header.replace("\t", ",")}, stop_after=5)

    other_weights(tmp_path / "elsewhere/start")
    monkeypatch.chdir(tmp_path / "elsewhere")
    with pytest.raises(BertsmithError, match="other weights"):
        finetune(asked | {"init_checkpoint": "start"})

    best = load_model(str(tmp_path / "run/best"))
    (tmp_path / "eval").write_text((tmp_path / "eval").read_text().partition("\n")[2])
    finetune(asked)
    support.assert_same_weights(load_model(str(tmp_path / "run/best-4")).weights, best.weights)


def test_pretraining_notices_dropout_the_named_step_and_the_batch_of_an_epoch(pretrain, inputs, tmp_path):
    run, length = tmp_path / "run", {"num_train_steps": None, "num_train_epochs": 0.2}
    pretrain(**length, save_checkpoints_steps=1)
    steps = checkpoint.last_step(str(run))

    (edited := tmp_path / "edited.json").write_text(
        json.dumps(json.loads((inputs / "config.json").read_text()) | {"hidden_dropout_prob": 0.3})
    )
    assert (
        "hidden_dropout_prob was 0.1 and is 0.3" in pretrain(**length, bert_config_file=edited, status=1).err
    )
    earlier = {"do_train": False, "do_eval": True, "init_checkpoint": run / f"model.ckpt-{steps - 1}"}
    assert "would score the newest checkpoint" in pretrain(**length | earlier, status=1).err

    checkpoint.keep_only(str(run), [steps - 1])
    pretrain(**length, train_batch_size=4)
    assert read_settings(str(run))["num_train_steps"] in (2 * steps - 1, 2 * steps)
