"""`--task=embed`: its files, its loss, its scores and its exports."""

import json
import random

import numpy as np
import pytest
from scipy import special

import bertsmith
from bertsmith.downstream.embed import embed
from bertsmith.formats.history import read_history
from bertsmith.formats.loading import load_model
from tests.estimator.test_devices import start_workers
from tests.finetuning import samples
from tests.finetuning.samples import NO_DROPOUT, read_results, small_model
from tests.finetuning.test_reruns import stop_after
from tests.formats.models import assert_same_weights, save_run
from tests.pretraining import support

LETTERS = "abcdefghijkl"


def pairs(count, seed, *, negatives=False):
    """A query names a letter, and its passage the letter's partner."""
    rng, rows = random.Random(seed), []
    for index in range(count):
        fillers = " ".join(rng.choices(samples.FILLERS, k=rng.randint(1, 4)))
        row = {
            "query": f"{LETTERS[index % 6]} {fillers}",
            "passage": f"{LETTERS[6 + index % 6]} mat" + " ." * (index % 6),
        }
        rows.append(row | ({"negative": f"{LETTERS[6 + (index + 1) % 6]} ran"} if negatives else {}))
    return "\n".join(map(json.dumps, rows))


@pytest.fixture
def asked(tmp_path):
    (tmp_path / "train").write_text(pairs(48, 0, negatives=True))
    (tmp_path / "eval").write_text(pairs(12, 1))
    return {
        "task": "embed",
        "init_checkpoint": save_run(small_model(**NO_DROPOUT), tmp_path / "start"),
        "train_file": tmp_path / "train",
        "output_dir": tmp_path / "run",
        "train_batch_size": 8,
        "learning_rate": 0.01,
    }


@pytest.mark.slow
def test_it_learns_resumes_exactly_and_exports_the_vectors_that_it_scores(cli, asked, tmp_path):
    held_out = {"eval_file": tmp_path / "eval"}
    before = bertsmith.evaluate(bertsmith.EvaluateOptions(checkpoint=tmp_path / "start", **held_out))
    asked |= {"num_train_epochs": 10, "save_checkpoints_steps": 5, "max_seq_length": 16, **held_out}
    assert "not fitted" not in cli("finetune", **asked).out
    assert before.metrics["eval_mrr"] < 0.7 and read_results(tmp_path / "run")["eval_mrr"] > 0.9

    stop_after(7, again := asked | {"output_dir": tmp_path / "again"})
    assert "Resuming" in cli("finetune", **again).err
    assert_same_weights(*(load_model(tmp_path / name).weights for name in ("run", "again")))

    out = cli(
        "export", checkpoint=tmp_path / "run/best", export_dir=tmp_path / "out", quantize="int8", **held_out
    ).out
    assert f"{100 * read_results(tmp_path / 'run')['eval_ndcg_at_10']:.2f} in float32" in out
    texts = ["a cat", "mat " * 30]
    vectors = embed(str(tmp_path / "out"), texts)
    np.testing.assert_allclose(
        vectors, embed(str(tmp_path / "run/best"), texts, max_seq_length=16), atol=1e-6
    )
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


def first_loss(cli, asked, content):
    asked["train_file"].write_text(content)
    cli("finetune", **asked, num_train_epochs=1)
    return read_history(str(asked["output_dir"]))[0]["loss"]


def expected_loss(start, queries, candidates, rivals):
    """`rivals` has, for each query, the candidates other than its own that it is ranked against."""
    logits = 20 * embed(str(start), queries, normalize=True) @ embed(str(start), candidates, normalize=True).T
    return np.mean([special.logsumexp(logits[i, [i, *own]]) - logits[i, i] for i, own in enumerate(rivals)])


def test_no_match_of_a_query_is_among_its_negatives(cli, asked):
    rows = [("a", "cat", "dog"), ("b", "CAT", "a"), ("a", "mat", ""), ("c", "dog", "ran")]
    candidates = ["cat", "cat", "mat", "dog", "dog", "a", "ran"]
    rivals = [[3, 4, 6], [2, 3, 4, 5, 6], [3, 4, 6], [0, 1, 2, 5, 6]]
    expected = expected_loss(asked["init_checkpoint"], ["a", "b", "a", "c"], candidates, rivals)
    content = "\n".join(map(",".join, [("anchor", "positive", "negative"), *rows]))
    assert first_loss(cli, asked, content) == pytest.approx(expected, rel=1e-4)


def test_a_labelled_text_is_paired_with_another_of_its_label_and_never_set_against_one(cli, asked):
    texts, partners = ["a", "b", "cat", "dog", "mat"], ["b", "a", "dog", "cat", "mat"]
    rivals = [[2, 3, 4], [2, 3, 4], [0, 1, 4], [0, 1, 4], [0, 1, 2, 3]]
    expected = expected_loss(asked["init_checkpoint"], texts, partners, rivals)
    assert first_loss(cli, asked, "text,label\na,x\nb,x\ncat,y\ndog,y\nmat,z") == pytest.approx(
        expected, rel=1e-4
    )


@pytest.mark.slow
def test_a_split_batch_gives_the_update_of_the_whole(cli, asked, tmp_path):
    """Over two processes and two accumulation steps, with a teacher's texts among the pairs."""
    (tmp_path / "texts").write_text("\n".join(LETTERS))
    asked |= {
        "teacher": asked["init_checkpoint"],
        "unlabeled_file": tmp_path / "texts",
        "eval_file": tmp_path / "eval",
    }
    asked |= {"num_train_epochs": 1, "learning_rate": 1e-3}
    cli("finetune", **asked)
    split = asked | {"output_dir": tmp_path / "split", "gradient_accumulation_steps": 2}
    statuses = list(map(support.exit_status, start_workers(tmp_path / "log", split, command="finetune")))
    assert statuses == [0, 0] and "2 CPUs" in (tmp_path / "log0").read_text(), (tmp_path / "log0").read_text()
    support.assert_same_weights(*(load_model(tmp_path / name).weights for name in ("run", "split")), 2e-5)
    whole, parts = (read_history(str(tmp_path / name))[0] for name in ("run", "split"))
    for name in ("loss", "gradient_norm", "accuracy"):
        assert parts[name] == pytest.approx(whole[name], rel=1e-4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sentence1,sentence2,label\na,b,0\nc,d,1", "every pair would count as a match"),
        ("query,passage\na,b\nc,", "line 3: a text is empty"),
        ("query,passage\na,b\nc,d, and e", "line 3"),
        ("query,passage\na,b\nc,b", "Every passage"),
        ("text\na\nb", "found no label column"),
        ("text,label\na,x\nb,y", "two texts that share one"),
    ],
)
def test_a_file_that_holds_no_matches_is_refused(cli, asked, content, message):
    asked["train_file"].write_text(content)
    assert message in cli("finetune", status=1, **asked).err and not asked["output_dir"].exists()


def test_a_model_that_is_not_fine_tuned_is_scored_on_labelled_texts_only_when_asked(cli, asked, tmp_path):
    # The model strips accents, so each text has a twin. One that differs only in case is a copy.
    (tmp_path / "eval").write_text("text,label\ncat,x\ncát,x\nCat,x\ndog,y\ndóg,y\nmat,z")
    flags = {"checkpoint": asked["init_checkpoint"], "eval_file": tmp_path / "eval"}
    assert "give --task=embed" in cli("evaluate", status=1, **flags).err
    scored = bertsmith.evaluate(bertsmith.EvaluateOptions(task="embed", **flags))
    assert scored.metrics["eval_recall_at_1"] == 1 and scored.table[1][:2] == ["4", "5"]


@support.in_this_process()
def test_compare_takes_the_task(cli, asked, tmp_path):
    asked |= {"checkpoints": asked.pop("init_checkpoint"), "learning_rates": asked.pop("learning_rate")}
    assert "eval ndcg_at_10" in cli("compare", num_seeds=1, num_train_epochs=1, **asked).out
    (model,) = json.loads((tmp_path / "run/comparison.json").read_text())["models"]
    assert 0.3 < model["mean"] <= 1 and load_model(model["best_model"]).sentence_modules
