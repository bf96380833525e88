import dataclasses
from pathlib import Path

import numpy as np
import pytest

import bertsmith
from bertsmith.cli.commands import COMMANDS
from bertsmith.errors import BertsmithError
from bertsmith.estimator import RunConfig
from bertsmith.options import REQUIRED, PathList, PathName, value_type

PATHS = {"input_file": "in", "output_file": "out", "vocab_file": "vocab"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"compression": "GZIP"}, "--compression is 'GZIP', but must be one of none, gzip"),
        ({"do_lower_case": "false"}, "--do_lower_case is 'false', but must be True or False"),
        ({"dupe_factor": "3"}, "must be a number"),
        ({"dupe_factor": 2.5}, "must be a whole number"),
        ({"dupe_factor": float("inf")}, "must be a whole number"),
        ({"dupe_factor": 0}, "must be at least 1"),
        ({"masked_lm_prob": float("nan")}, "must be at least 0"),
        ({"vocab_file": 3}, "must be a path"),
        ({"input_encoding": ["gbk"]}, "must be a string"),
        ({"vocab_file": None}, "Give --vocab_file"),
    ],
)
def test_a_value_that_its_flag_would_refuse_is_refused(values, message):
    with pytest.raises(BertsmithError, match=message):
        bertsmith.CreateDataOptions(**PATHS | values)


def test_choices_are_checked_in_every_options_class():
    with pytest.raises(BertsmithError, match="one of checkpoint, huggingface, onnx, saved_model"):
        bertsmith.ExportOptions(checkpoint="run", export_dir="out", format="hf")
    with pytest.raises(BertsmithError, match="one of float32"):
        RunConfig(precision="mixed")


def test_values_get_the_type_that_their_flag_has():
    given = {"dupe_factor": np.int64(2), "num_shards": 1e2, "short_seq_prob": 0, "do_lower_case": 0}
    options = bertsmith.CreateDataOptions(**PATHS, **given, compression=None)
    assert [repr(getattr(options, name)) for name in given] == ["2", "100", "0.0", "False"]
    assert options.compression == "none"
    embedding = bertsmith.EmbedOptions(
        checkpoint="run", input_file="in", output_file="a.npy", layers=[-1, -2]
    )
    assert embedding.layers == "-1,-2"


@pytest.mark.parametrize("paths", ["~/a, ~/b*", ["~/a", Path("~/b*")]])
def test_paths_may_be_objects_and_begin_at_home(monkeypatch, paths):
    monkeypatch.setenv("HOME", "/home/me")
    options = bertsmith.CreateDataOptions(input_file=paths, output_file=Path("out"), vocab_file=Path("~/v"))
    assert (options.input_file, options.output_file) == ("/home/me/a,/home/me/b*", "out")
    assert options.vocab_file == "/home/me/v" and dataclasses.replace(options) == options


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_that_names_a_path_is_declared_as_one(command):
    for field in dataclasses.fields(COMMANDS[command].options_class):
        if field.name.endswith(("_file", "_dir", "checkpoint")):
            assert value_type(field) in (PathName, PathList), field.name


@pytest.mark.parametrize("command", COMMANDS)
def test_options_hold_nothing_but_their_fields_and_a_copy_gains_no_flag(command):
    options_class = COMMANDS[command].options_class
    fields = dataclasses.fields(options_class)
    flags = {
        field.name: "classify" if field.name == "task" else "[MASK]"
        for field in fields
        if field.default is REQUIRED
    }
    if command == "finetune":
        flags["train_file"] = "x"
    if command == "embed":
        flags["output_file"] = "x.npy"
    options = options_class(**flags)
    assert vars(options).keys() == {field.name for field in fields}
    assert dataclasses.replace(options).as_flags() == options.as_flags() == flags
