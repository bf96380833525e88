"""`export --format=onnx`. Each export compares ONNX Runtime with our own forward pass as it is written."""

import dataclasses
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bertsmith import files
from bertsmith.downstream.embed import embed
from bertsmith.errors import BertsmithError
from bertsmith.formats.export import ExportOptions, export
from bertsmith.formats.loading import Model, load_model
from bertsmith.formats.onnx import graph, writer
from bertsmith.formats.onnx.encoders import build
from bertsmith.formats.onnx.runtime import Session, batch_of, computes_like
from bertsmith.model import ARCHITECTURES
from bertsmith.model.architecture import all_shapes
from bertsmith.model.task_heads import TaskInfo
from tests.formats import foreign
from tests.formats.cards import CASES, TEXTS, assert_predicted, program_in
from tests.formats.models import TASKS, VOCABULARY, random_model, save_run

SIZES = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24, "max_position_embeddings": 40}
KINDS = [
    ("bert", {"hidden_act": "gelu_erf"}),
    ("roberta", {"hidden_act": "relu"}),
    ("distilbert", {}),
    ("modernbert", {"local_attention": 4}),
    ("modernbert", {"classifier_pooling": "cls", "classifier_activation": "silu"}),
]


def of_kind(kind, settings, task, spread=0.3):
    config, rng = (
        ARCHITECTURES[kind](len(VOCABULARY), num_hidden_layers=2, **SIZES | settings),
        np.random.default_rng(0),
    )
    shapes = all_shapes(config, task)
    weights = {
        name: rng.normal(name.endswith("gamma"), spread, shapes[name]).astype(np.float32) for name in shapes
    }
    return Model(kind, config, VOCABULARY, random_model().casing, task, {}, weights)


def run_card(folder):
    exec(program_in(folder), scope := {})
    return scope


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("task", [None, "classify", "tag", "qa"])
@pytest.mark.parametrize(("kind", "settings"), KINDS)
def test_every_architecture_and_head(kind, settings, task, tmp_path):
    model, path = of_kind(kind, settings, TASKS.get(task)), str(tmp_path / "model.onnx")
    build(model).save(path)
    onnx.checker.check_model(path)
    assert computes_like(path, model)
    attentions = [node for node in onnx.load(path).graph.node if node.op_type == "MultiHeadAttention"]
    assert {node.input[4] for node in attentions} == {""}  # WebGPU refuses a key_padding_mask.
    name = "bert/encoder/layer_0/output/dense/kernel"
    assert not computes_like(
        path, dataclasses.replace(model, weights=model.weights | {name: 1.05 * model.weights[name]})
    )


@pytest.mark.parametrize("name", CASES)
def test_the_cards_program_predicts_as_we_do(cli, name, tmp_path):
    task, rows, _ = CASES[name]
    cli(
        "export",
        checkpoint=save_run(random_model(task), tmp_path / "run"),
        export_dir=tmp_path / "out",
        format="onnx",
    )
    predict = run_card(tmp_path / "out")["predict"]
    assert_predicted([predict(*row.values()) for row in rows], name, tmp_path / "out", tmp_path)


MODULES = {
    "none": None,
    "steps": (
        {"pooling_mode": ["cls", "max"]},
        [foreign.dense(32, 8), foreign.layer_norm(8), foreign.NORMALIZE],
        {"truncate_dim": 5},
    ),
    "prompt": (
        {
            "pooling_mode": ["cls", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"],
            "include_prompt": False,
        },
        [foreign.dense(64, 8, "activation.GELU")],
        {"prompts": {"query": 'the "dog" '}, "default_prompt_name": "query"},
    ),
}


@pytest.mark.parametrize("name", MODULES)
def test_the_cards_program_embeds_as_we_do(cli, name, tmp_path):
    source, out = foreign.published(tmp_path / "source"), tmp_path / "out"
    if MODULES[name]:
        pooling, steps, usage = MODULES[name]
        foreign.add_modules(source, pooling, *steps, **usage)
    for _ in range(2):  # The second replaces the first.
        cli("export", checkpoint=source, export_dir=out, format="onnx")
    expected = embed(str(source), TEXTS)
    np.testing.assert_allclose(list(map(run_card(out)["embed"], TEXTS)), expected, atol=1e-4)
    np.testing.assert_array_equal(embed(str(out), TEXTS), expected)
    assert (out / "1_Pooling/config.json").exists()


def test_a_failure_or_a_users_file_leaves_the_earlier_export(cli, tmp_path, monkeypatch):
    run, out = save_run(random_model(), tmp_path / "run"), tmp_path / "out"
    flags = {"checkpoint": run, "export_dir": out, "format": "onnx"}
    cli("export", **flags)
    (out / "onnx/model_O3.onnx").write_text("optimised by another tool")
    before = contents(out)
    assert "model_O3.onnx is yours" in cli("export", status=1, **flags).err
    assert contents(out) == before

    (out / "onnx/model_O3.onnx").unlink()
    before = contents(out)
    monkeypatch.setattr(writer, "build", lambda model: build(random_model(hidden_act="relu")))
    assert "outputs differ" in cli("export", status=1, **flags).err
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install '.[onnx]'" in cli("export", status=1, **flags).err
    assert contents(out) == before and sorted(path.name for path in tmp_path.iterdir()) == ["out", "run"]


def test_a_large_model_has_external_data_even_in_a_bucket(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "MOST_BYTES_INSIDE", 10_000)
    model, out = random_model(TASKS["tag"]), "memory://onnx/out"
    cli("export", checkpoint=save_run(model, tmp_path / "run"), export_dir=out, format="onnx")
    assert files.size(f"{out}/onnx/model.onnx_data") > files.size(f"{out}/onnx/model.onnx")
    assert files.read_json(f"{out}/config.json")["transformers.js_config"] == {
        "use_external_data_format": {"model.onnx": True}
    }
    assert load_model(out).task == model.task


@given(arrays(np.float32, (5, 7), elements=st.floats(-1e4, 1e4, width=32)), st.sampled_from([0, 1]))
def test_a_quantised_value_is_within_half_a_step(matrix, axis):
    levels, scales = graph.quantized(matrix, 63, axis)
    assert np.abs(levels).max() <= 63 and (np.abs(levels * scales - matrix) <= 0.5001 * scales).all()


def test_int8_reports_the_tasks_metric_for_both_files(cli, tmp_path):
    model = of_kind(
        "bert", {"hidden_size": 128, "intermediate_size": 512}, TaskInfo("regress", ("score",)), 0.05
    )
    run, out, table = save_run(model, tmp_path / "run"), tmp_path / "out", tmp_path / "dev.tsv"
    table.write_text("text\tscore\n" + "".join(f"{text}\t{len(text)}\n" for text in TEXTS))
    printed = cli(
        "export", checkpoint=run, export_dir=out, quantize="int8", eval_file=table, max_int8_loss=5
    ).out

    def pearson(file):
        scores = Session(str(out / "onnx" / file)).result(batch_of(model, [(text,) for text in TEXTS], 40))
        return f"{100 * np.corrcoef(scores.ravel(), list(map(len, TEXTS)))[0, 1]:.2f}"

    expected = f"{pearson('model.onnx')} in float32, {pearson('model_quantized.onnx')} in int8"
    assert (
        "pearson on dev.tsv" in printed
        and expected in printed
        and expected in (out / "README.md").read_text()
    )
    assert (out / "onnx/model_quantized.onnx").stat().st_size < 0.34 * (
        out / "onnx/model.onnx"
    ).stat().st_size


@pytest.mark.parametrize(
    ("quantize", "file"), [({}, "model.onnx"), ({"quantize": "int8"}, "model_quantized.onnx")]
)
def test_the_card_and_the_printed_size_are_of_the_file_that_was_asked_for(cli, quantize, file, tmp_path):
    model = of_kind("bert", {"hidden_size": 128, "intermediate_size": 512}, None, 0.05)
    out = tmp_path / "out"
    flags = {"checkpoint": save_run(model, tmp_path / "run"), "export_dir": out, "format": "onnx"}
    printed = cli("export", **flags, **quantize).out
    assert f"parameters, {(out / 'onnx' / file).stat().st_size / 1e6:.1f} MB in onnx/{file}" in printed
    for other in {*(out / "onnx").iterdir()} - {out / "onnx" / file}:
        other.unlink()
    np.testing.assert_allclose(run_card(out)["embed"](TEXTS[3]), embed(model, [TEXTS[3]])[0], atol=0.05)


def test_a_matrix_that_int8_would_ruin_stays_in_float_and_a_limit_out_of_reach_is_refused(cli, tmp_path):
    model = of_kind("bert", {"hidden_size": 64, "intermediate_size": 128}, None, 0.1)
    # One huge input, which the matrix ignores, leaves the others no digits.
    model.weights["bert/encoder/layer_1/intermediate/dense/bias"][0] = 1e4
    model.weights["bert/encoder/layer_1/output/dense/kernel"][0] = 0
    flags = {
        "checkpoint": save_run(model, tmp_path / "run"),
        "export_dir": tmp_path / "out",
        "quantize": "int8",
    }
    printed = cli("export", **flags).out
    assert "7 of 8 matrices" in printed and "agreement on sample texts" in printed
    before = contents(tmp_path / "out")
    assert "raise --max_int8_loss" in cli("export", status=1, max_int8_loss=0, **flags).err
    assert contents(tmp_path / "out") == before


def test_the_export_function_of_the_core_quantises_and_leaves_files_to_the_command(tmp_path):
    model = of_kind("bert", {"hidden_size": 128, "intermediate_size": 512}, None, 0.05)
    options = ExportOptions(
        checkpoint=save_run(model, tmp_path / "run"), export_dir=tmp_path / "out", quantize="int8"
    )
    assert "agreement on sample texts" in export(options).int8
    with pytest.raises(BertsmithError, match=r"Call bertsmith\.export"):
        export(dataclasses.replace(options, eval_file="dev.tsv"))


def test_flags_that_do_not_go_together(cli):
    flags = {"checkpoint": "run", "export_dir": "out"}
    assert (
        "--quantize is for --format=onnx"
        in cli("export", status=1, quantize="int8", format="checkpoint", **flags).err
    )
    assert "--eval_file is for measuring" in cli("export", status=1, eval_file="dev.tsv", **flags).err
    assert "--max_int8_loss is for measuring" in cli("export", status=1, max_int8_loss=0, **flags).err


def test_a_cards_program_takes_an_infinite_threshold(cli, tmp_path):
    run = save_run(random_model(TaskInfo("qa", (), {"null_score_diff_threshold": np.inf})), tmp_path / "run")
    cli("export", checkpoint=run, export_dir=tmp_path / "out", format="onnx")
    assert run_card(tmp_path / "out")["predict"]("the cat", "dog") == "dog"
