"""`finetune` in a folder that holds a run: no result is reported for data or settings that it is not of."""

import json
import shutil

import pytest

import bertsmith
from bertsmith.errors import TrainingStopped
from bertsmith.formats import checkpoint
from bertsmith.formats.history import read_history
from bertsmith.runs.stored import read_settings
from tests.finetuning import samples
from tests.finetuning.test_judging import contents, stopping_after
from tests.formats.models import save_run


def stop_after(step, flags):
    with pytest.raises(TrainingStopped):
        bertsmith.finetune(bertsmith.FinetuneOptions(**flags), progress=stopping_after(step))


def save_other_weights(folder):
    model = samples.small_model()
    model.weights["bert/pooler/dense/bias"] += 1
    return save_run(model, folder)


def test_a_finished_run_refuses_other_data_weights_and_scoring(cli, flags, tmp_path):
    asked = flags("multilabel", num_train_epochs=1)
    printed, before = cli("finetune", **asked).out, contents(tmp_path / "run")
    (tmp_path / "more").write_text(samples.listed(120, seed=3))

    def refusal(**changes):
        return cli("finetune", status=1, **asked | changes).err

    for epochs in (1, 2):
        assert "the training data changed" in refusal(train_file=tmp_path / "more", num_train_epochs=epochs)
        for start in (tmp_path / "missing", save_other_weights(tmp_path / f"other-{epochs}")):
            assert "began from other weights" in refusal(init_checkpoint=start, num_train_epochs=epochs)
    error = refusal(threshold=0.1)
    assert "threshold was 0.5 and is 0.1" in error and "bertsmith evaluate" in error
    assert "the held-out data changed" in refusal(eval_file=tmp_path / "more")

    (tmp_path / "start").rename(tmp_path / "moved")
    assert "began from other weights" in refusal(init_checkpoint=save_other_weights(tmp_path / "start"))
    assert contents(tmp_path / "run") == before

    shutil.rmtree(tmp_path / "start")
    for start in ("start", "moved"):
        assert cli("finetune", **asked | {"init_checkpoint": tmp_path / start}).out == printed


def test_a_resumed_run_keeps_its_plan_and_its_tasks_settings(cli, flags, tmp_path):
    run = tmp_path / "run"
    asked = flags("multilabel", num_train_epochs=2, threshold=0.3, max_seq_length=9, save_checkpoints_steps=1)
    stop_after(1, asked)
    began, task = read_settings(str(run)), bertsmith_json(run)["task"]
    required = {name: asked[name] for name in ("task", "init_checkpoint", "train_file", "output_dir")}

    (tmp_path / "more").write_text(samples.listed(120, seed=3))
    error = cli("finetune", status=1, **required | {"train_file": tmp_path / "more"}).err
    assert "another run: the training data changed" in error

    assert "other settings" not in cli("finetune", **required).err
    assert (read_settings(str(run)), bertsmith_json(run)["task"]) == (began, task)
    assert [entry["step"] for entry in read_history(str(run)) if entry["mode"] == "eval"] == [4, 8]


def bertsmith_json(folder):
    return json.loads((folder / "bertsmith.json").read_text())


@pytest.mark.parametrize("content", [None, '{"format_version": 2, "settings": {"train_data": 7}}'])
def test_a_run_whose_plan_is_lost_does_not_take_other_data(cli, flags, tmp_path, content):
    asked = flags("classify", num_train_epochs=0.1, eval_file="", head_start="random")
    cli("finetune", **asked)
    (tmp_path / "run/run.json").unlink() if content is None else (tmp_path / "run/run.json").write_text(
        content
    )
    (tmp_path / "train").write_text(samples.table(60, seed=3))
    assert "the training data changed" in cli("finetune", status=1, **asked).err
    (tmp_path / "run/starts.json").write_text("{")  # It has a copy.
    (tmp_path / "run/run.json").write_text(content or "")
    assert "run.json is missing or damaged" in cli("finetune", status=1, **asked).err


def test_a_new_run_removes_an_earlier_best(cli, flags, tmp_path):
    run, asked = tmp_path / "run", flags("regress", num_train_epochs=2)
    stop_after(4, asked)
    assert (checkpoint.list_steps(str(run)), checkpoint.list_steps(str(run / "best"))) == ([], [4])
    del asked["eval_file"]
    cli("finetune", **asked | {"train_file": tmp_path / "eval"})
    assert (checkpoint.list_steps(str(run)), checkpoint.list_steps(str(run / "best"))) == ([2], [])
    cli("evaluate", status=1, checkpoint=run / "best", eval_file=tmp_path / "eval")


def test_a_local_starts_folder_never_reaches_an_export(cli, flags, tmp_path, monkeypatch):
    asked = flags("classify", num_train_epochs=0.1, init_checkpoint="secret/model")  # Like a name on the hub.
    shutil.copytree(tmp_path / "start", tmp_path / "secret/model")
    monkeypatch.chdir(tmp_path)
    cli("finetune", **asked)
    monkeypatch.chdir(tmp_path / "start")
    for model in ("run", "run/best"):
        cli("export", checkpoint=tmp_path / model, export_dir=tmp_path / "out", format="huggingface")
        assert bertsmith_json(tmp_path / "out")["facts"]["init_checkpoint"] == "model"
        assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "out").iterdir())
