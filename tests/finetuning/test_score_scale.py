"""Heads compute in float32, and scores of any scale are learned and given back in their own units."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from bertsmith.execution.context import Execution, executing
from bertsmith.execution.weights import discover
from bertsmith.finetuning.score_scale import ScoreScale
from bertsmith.formats.loading import load_model
from bertsmith.formats.onnx.runtime import Session, batch_of
from bertsmith.model import ARCHITECTURES
from bertsmith.model.networks import network_for
from tests.finetuning import samples
from tests.finetuning.test_reruns import stop_after
from tests.formats.models import TASKS
from tests.pretraining import support

WORDS = ("cat", "dog", "mat", "ran")
LEVELS = np.array([0, 3, 1, 4])  # Their standard deviation is 1.6.


@pytest.fixture
def scoring(flags, tmp_path):
    """`scoring(scores)` gives the flags of a run in which each of `WORDS` has its score."""

    def make(scores, name="run", **changes):
        rows = [f"the {word},{float(score)!r}\n" for word, score in zip(WORDS, scores, strict=True)]
        path = tmp_path / f"{name}.csv"
        path.write_text("text,score\n" + "".join(rows * 7))  # An epoch's last batch has filler rows.
        asked = flags("regress", model=samples.small_model(**samples.NO_DROPOUT))
        del asked["eval_file"]
        settings = {"train_file": str(path), "output_dir": str(tmp_path / name)}
        return asked | settings | {"num_train_epochs": 50, "learning_rate": 0.01} | changes

    return make


@pytest.fixture
def predicted(predict, tmp_path):
    def run(name="run"):
        texts = "\n".join(f"the {word}" for word in WORDS)
        return np.array([each["score"] for each in predict(texts, tmp_path / name, plain_text=True)])

    return run


def assert_learned(found, scores):
    np.testing.assert_allclose(found, scores, rtol=0, atol=0.1 * np.std(scores))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "modernbert"])
def test_every_head_computes_in_float32_on_an_encoder_in_bfloat16(kind, task):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
    config = ARCHITECTURES[kind](30, **sizes)
    execution = Execution(tf.bfloat16, dropout_key=1, is_training=True)

    def build():
        ids = tf.ones([2, 5], tf.int32)
        with executing(execution):
            encoded = network_for(config).encode(
                {"input_ids": ids, "input_mask": ids, "segment_ids": 0 * ids}, True
            )
            of_encoder = ids.graph.get_operations()
            network_for(config).task_logits(encoded, TASKS[task], True)
        of_head = ids.graph.get_operations()[len(of_encoder) :]
        of_layers = [op for op in of_encoder if "encoder/" in op.name]
        assert {op.outputs[0].dtype for op in of_layers if op.type == "MatMul"} == {tf.bfloat16}
        assert {op.outputs[0].dtype for op in of_head if op.type in ("MatMul", "BiasAdd")} == {tf.float32}

    assert any(name.endswith("output_bias") for name in discover(build))
    assert execution.dtype == tf.bfloat16


@pytest.mark.slow
@pytest.mark.parametrize(
    ("offset", "step", "precision"),
    [
        (1990, 1, "bfloat16"),
        (0.002, 1e-4, "bfloat16"),
        (-3e5, 0.5, "float32"),
        (1.7e9, 86400, "float16"),
        (0, 1e-25, "float32"),
        (6e23, 1e23, "float32"),
    ],
)
def test_scores_of_any_scale_are_learned(cli, scoring, predicted, tmp_path, offset, step, precision):
    scores = offset + step * LEVELS
    asked = scoring(scores, precision=precision)
    cli("finetune", **asked)
    assert_learned(found := predicted(), scores)
    scored = tmp_path / "scored"
    shown = cli("evaluate", checkpoint=tmp_path / "run", eval_file=asked["train_file"], output_file=scored)
    results = dict(line.split(" = ") for line in scored.read_text().splitlines())
    assert 0 <= float(results["eval_loss"]) < 0.01 * scores.var()
    assert float(results["eval_pearson"]) == pytest.approx(np.corrcoef(found, scores)[0, 1], abs=1e-3)
    spread = next(line.split()[-1] for line in shown.out.splitlines() if line.startswith("actual"))
    assert float(spread) == pytest.approx(scores.std(), rel=1e-3, abs=0)


def test_the_unit_of_the_scores_changes_only_the_last_layer(cli, scoring, tmp_path):
    for name, unit in {"small": 2.0**-20, "large": 2.0**30}.items():
        cli("finetune", **scoring(unit * LEVELS, name, num_train_epochs=5))
    small = load_model(str(tmp_path / "small")).weights
    large = load_model(str(tmp_path / "large")).weights
    in_one_unit = {name: x * 2.0**50 if name.startswith("output_") else x for name, x in small.items()}
    support.assert_same_weights(in_one_unit, large)


@pytest.mark.slow
@pytest.mark.parametrize("scores", [1e-6 * LEVELS, 2e4 + LEVELS, 1e14 * LEVELS])
def test_exports_give_scores_in_their_own_units(cli, scoring, predicted, tmp_path, scores):
    cli("finetune", **scoring(scores))
    for name in ("saved_model", "onnx"):
        cli("export", checkpoint=tmp_path / "run", export_dir=tmp_path / name, format=name)
    texts = [f"the {word}" for word in WORDS]
    served = tf.saved_model.load(str(tmp_path / "saved_model"))
    assert_learned(served.signatures["text"](text=tf.constant(texts))["score"], scores)
    batch = batch_of(load_model(str(tmp_path / "run")), [(text,) for text in texts], 8)
    assert_learned(Session(str(tmp_path / "onnx/onnx/model.onnx")).result(batch).ravel(), scores)
    assert_learned(predicted("onnx"), scores)  # This reads the files for transformers.


@pytest.mark.slow
def test_a_stopped_run_ends_in_the_same_weights(cli, scoring, tmp_path):
    cli("finetune", **scoring(1e-4 * LEVELS, "whole", num_train_epochs=5))
    asked = scoring(1e-4 * LEVELS, num_train_epochs=5, save_checkpoints_steps=2)
    stop_after(4, asked)
    cli("finetune", **asked)
    support.assert_same_weights(support.weights(tmp_path / "run"), support.weights(tmp_path / "whole"))


@pytest.mark.slow
@pytest.mark.parametrize("scores", [1e-3 * LEVELS, 1e3 * LEVELS])
def test_a_run_that_began_without_a_scale_goes_on_and_learns(cli, scoring, predicted, scores):
    """Earlier releases trained on the scores as they were."""
    asked = scoring(scores, num_train_epochs=80, save_checkpoints_steps=2)
    with mock.patch.object(ScoreScale, "of", lambda _: ScoreScale()):
        stop_after(20, asked)
    cli("finetune", **asked)
    assert_learned(predicted(), scores)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "is_moved"),
    [
        (LEVELS, LEVELS + 1, False),
        (LEVELS, 1e-4 * LEVELS, True),
        (LEVELS, 2000 + LEVELS, True),
        (1e-4 * LEVELS, LEVELS - 2, True),
        (2000 + LEVELS, 1e-3 * LEVELS[::-1], True),
    ],
)
def test_a_head_from_another_scale_learns_the_new_scores(
    cli, scoring, predicted, tmp_path, before, after, is_moved
):
    cli("finetune", **scoring(before, "first"))
    outcome = cli("finetune", **scoring(after, init_checkpoint=tmp_path / "first"))
    assert ("on another scale" in outcome.err) == is_moved
    assert_learned(predicted(), after)


@pytest.mark.slow
@pytest.mark.parametrize("scores", [1e-5 * LEVELS, 1990 + LEVELS])
def test_a_student_learns_a_teachers_scores_of_any_scale(cli, scoring, predicted, tmp_path, scores):
    cli("finetune", **scoring(scores, "teacher"))
    (tmp_path / "texts").write_text("".join(f"the {word}\n" for word in WORDS * 7))
    asked = scoring(scores, teacher=tmp_path / "teacher", unlabeled_file=tmp_path / "texts")
    del asked["train_file"]
    cli("finetune", **asked, precision="bfloat16")
    assert_learned(predicted(), predicted("teacher"))


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (1_700_000_001 + LEVELS, "too few to tell them apart. Subtract 1700000001 from each score"),
        (1e-40 * LEVELS, "Multiply them by a power of ten"),
        (1e31 * LEVELS, "of at most 1e+30"),
    ],
)
def test_scores_that_float32_cannot_hold_stop_the_run(cli, scoring, tmp_path, scores, message):
    assert message in " ".join(cli("finetune", status=1, **scoring(scores)).err.split())
    assert not (tmp_path / "run").exists()
