"""A damaged log never costs a run."""

import json

import numpy as np
import pytest

from bertsmith.errors import BertsmithError
from bertsmith.estimator.model_dir import ModelDir
from bertsmith.formats.history import read_history
from bertsmith.pretraining.settings import PretrainSettings
from bertsmith.runs.stored import read_run
from bertsmith.runs.summary import write_eval_results

ENTRY = {"format_version": 1, "mode": "train", "step": 2, "time": 5.0, "loss": 1.5, "seconds": 3.0}
PLAN = {
    "learning_rate": 0.5,
    "eval_file": "held",
    "optimizer": "lamb",
    "train_data": "digest",
    "num_train_steps": 9,
    "num_warmup_steps": 1,
}
SETTINGS = {"format_version": 2, "settings": PLAN}


def damaged(content):
    """As JSON, with each key renamed, each value replaced, and broken as a whole."""
    for key in content:
        yield json.dumps(
            {f"{name}\x1b\ud800" if name == key else name: x for name, x in content.items()}
        ).encode()
        for value in (None, "x", [], {"\x1b": {}}, -(10**400), float("nan"), -1e300):
            yield json.dumps(content | {key: value}).encode()
    yield from (b"\xff\0", b"[]", b"7", b"[" * 100_000, json.dumps(content).encode()[:-5])


def resume(folder):
    run = ModelDir(str(folder), is_chief=True, keep=1)
    with run.recording(2):
        run.record("train", 4, {"loss": 1.0, "seconds": 1.0})
        run.save(4, {"weight": np.float32(1)})


def stored(folder):
    return read_run(str(folder), PretrainSettings)


def test_a_damaged_line_costs_only_itself(cli, tmp_path):
    for line in damaged(ENTRY):
        (tmp_path / "metrics.jsonl").write_bytes(
            json.dumps(ENTRY | {"step": 1}).encode() + b"\n" + line + b"\n"
        )
        assert "training time  0:00:0" in cli("inspect", tmp_path).out, line
        resume(tmp_path)
        assert [entry["step"] for entry in read_history(str(tmp_path))] in ([1, 4], [1, 2, 4]), line


@pytest.mark.parametrize("version", [1, 2])
def test_a_damaged_plan_is_never_taken_for_a_sound_one(cli, tmp_path, version):
    resume(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps(SETTINGS))
    assert stored(tmp_path).plan.settings.optimizer == "lamb"
    within = (b'{"format_version": %d, "settings": %s}' % (version, x) for x in damaged(SETTINGS["settings"]))
    for content in (*damaged(SETTINGS | {"format_version": version}), *within):
        (tmp_path / "run.json").write_bytes(content)
        assert "\x1b" not in cli("inspect", tmp_path).out, content
        found = stored(tmp_path)
        assert found.has_lost_its_plan == (found.plan is None)
        if found.plan:
            assert (
                type(found.plan.schedule.learning_rate) is float
                and type(found.plan.settings.optimizer) is str
            )


def test_any_line_end_will_do(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("{0}\r{0}\r\n{0}".format(json.dumps(ENTRY)))
    assert read_history(str(tmp_path)) == [ENTRY] * 3


def test_damage_is_reported_and_an_unfinished_line_is_not(tmp_path, caplog):
    for end, is_reported in (('{"form', False), ('{"form\n', True)):
        (tmp_path / "metrics.jsonl").write_text(f"{json.dumps(ENTRY)}\n\n{end}")
        assert read_history(str(tmp_path)) == [ENTRY] and ("damaged" in caplog.text) == is_reported


@pytest.mark.parametrize(("name", "content"), [("metrics.jsonl", ENTRY), ("run.json", SETTINGS)])
def test_a_newer_releases_log_is_not_taken_for_damage(tmp_path, name, content):
    (tmp_path / name).write_text(json.dumps(content | {"format_version": content["format_version"] + 1}))
    with pytest.raises(BertsmithError, match="newer bertsmith"):
        resume(tmp_path)
        stored(tmp_path)


def test_a_folder_that_was_only_evaluated_is_a_run(cli, tmp_path):
    write_eval_results(str(tmp_path), {"global_step": 7, "loss": 2.25})
    assert json.loads(cli("inspect", tmp_path, json=True).out)["evaluation"] == {
        "mode": "eval",
        "step": 7,
        "loss": 2.25,
    }
    assert "2.25" in cli("inspect", tmp_path).out
