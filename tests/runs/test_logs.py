"""A damaged log never costs a run."""

import json

import numpy as np
import pytest

from bertsmith.errors import BertsmithError
from bertsmith.estimator.history import read_history
from bertsmith.estimator.model_dir import RunFolder
from bertsmith.runs.plan import read_settings
from bertsmith.runs.summary import write_eval_results

ENTRY = {"format_version": 1, "mode": "train", "step": 2, "time": 5.0, "loss": 1.5, "seconds": 3.0}
SETTINGS = {"format_version": 1, "settings": {"rate": 1}}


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
    run = RunFolder(str(folder), None, is_chief=True, keep=1)
    with run.recording(2, {"rate": 1}, {"hardware": {}}):
        run.record("train", 4, {"loss": 1.0, "seconds": 1.0})
        run.save(4, {"weight": np.float32(1)})


def test_a_damaged_line_costs_only_itself(cli, tmp_path):
    for line in damaged(ENTRY):
        (tmp_path / "metrics.jsonl").write_bytes(
            json.dumps(ENTRY | {"step": 1}).encode() + b"\n" + line + b"\n"
        )
        assert "time in steps  0:00:0" in cli("inspect", tmp_path).out, line
        resume(tmp_path)
        assert [entry["step"] for entry in read_history(str(tmp_path))] in ([1, 4], [1, 2, 4]), line


def test_damaged_settings_are_written_anew(cli, tmp_path):
    for content in damaged(SETTINGS):
        (tmp_path / "run.json").write_bytes(content)
        assert "\x1b" not in cli("inspect", tmp_path).out, content
        resume(tmp_path)
        assert read_settings(str(tmp_path)) == {"rate": 1}


def test_any_line_end_will_do(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("{0}\r{0}\r\n{0}".format(json.dumps(ENTRY)))
    assert read_history(str(tmp_path)) == [ENTRY] * 3


def test_damage_is_reported_and_an_unfinished_line_is_not(tmp_path, caplog):
    for end, is_reported in (('{"form', False), ('{"form\n', True)):
        (tmp_path / "metrics.jsonl").write_text(f"{json.dumps(ENTRY)}\n\n{end}")
        assert read_history(str(tmp_path)) == [ENTRY] and ("damaged" in caplog.text) == is_reported


@pytest.mark.parametrize(("name", "content"), [("metrics.jsonl", ENTRY), ("run.json", SETTINGS)])
def test_a_newer_releases_log_is_not_taken_for_damage(tmp_path, name, content):
    (tmp_path / name).write_text(json.dumps(content | {"format_version": 2}))
    with pytest.raises(BertsmithError, match="newer bertsmith"):
        resume(tmp_path)


def test_a_folder_that_was_only_evaluated_is_a_run(cli, tmp_path):
    write_eval_results(str(tmp_path), {"global_step": 7, "loss": 2.25})
    assert json.loads(cli("inspect", tmp_path, json=True).out)["evaluation"] == {
        "mode": "eval",
        "step": 7,
        "loss": 2.25,
    }
    assert "2.25" in cli("inspect", tmp_path).out
