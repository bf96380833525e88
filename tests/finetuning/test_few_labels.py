"""A head that starts fitted, and distillation."""

import dataclasses
import json

import numpy as np
import pytest

import bertsmith
from bertsmith.downstream.embed import embed
from bertsmith.errors import TrainingStopped
from bertsmith.finetuning import teacher
from bertsmith.finetuning.head_start import logistic_regression
from bertsmith.finetuning.run import plan_finetuning
from bertsmith.formats.loading import load_model
from bertsmith.model.task_heads import TaskInfo
from bertsmith.runs.stored import StoredRun
from bertsmith.runs.summary import read_outcome
from tests.finetuning import samples
from tests.finetuning.samples import NO_DROPOUT, small_model
from tests.formats.models import assert_same_weights, random_model, save_run
from tests.formats.test_architectures import model_of, tokenizer_file  # noqa: F401

# ruff: noqa: F811


def single_texts(count, seed):
    return (
        samples.table(count, seed)
        .replace("sentence1\tsentence2", "text")
        .replace("\t", " ")
        .replace(" label", "\tlabel")
        .replace(". ", ".\t")
    )


def test_the_regression_is_at_the_minimum_of_its_penalised_loss():
    rng = np.random.default_rng(0)
    inputs, labels = rng.normal(3, 2, (40, 5)), rng.integers(3, size=40)
    head = logistic_regression(inputs, labels, 3, 0.5)
    powers = np.exp(inputs @ head["output_weights"].T + head["output_bias"])
    errors = powers / powers.sum(1, keepdims=True) - np.eye(3)[labels]
    centred = inputs - inputs.mean(0)
    pull = 0.5 * np.square(centred).sum(1).mean() * head["output_weights"]
    np.testing.assert_allclose(errors.T @ centred, -pull, atol=0.01)


def test_a_model_of_the_fast_recipe_gets_a_layer_that_takes_the_mean(cli, flags, tmp_path):
    start = dataclasses.replace(small_model(**NO_DROPOUT), facts={"recipe": "fast"})
    asked = flags("classify", model=start, learning_rate=0, num_train_epochs=0.1, eval_file="")
    (tmp_path / "train").write_text(single_texts(60, 1))
    outcome = cli("finetune", **asked)
    assert "one added layer" in outcome.err and "warning" not in outcome.err
    assert read_outcome(str(tmp_path / "run"))["training_score"] > 0.9 and "not fitted" not in outcome.out

    texts = [line.partition("\t")[0] for line in single_texts(60, 1).splitlines()[1:]]
    means, ours = embed(str(tmp_path / "start"), texts), embed(str(tmp_path / "run"), texts, pooling="cls")
    assert min(np.corrcoef(*pair)[0, 1] for pair in zip(means - means.mean(0), ours, strict=True)) > 0.9
    start.assets.save(str(tmp_path / "start"))
    (tmp_path / "run/outcome.json").write_text('{"format_version": 1, "metr')
    again = cli("finetune", **asked, bert_config_file=tmp_path / "start/bert_config.json").err
    assert "Nothing is left" in again and "outcome.json is damaged" in again
    assert read_outcome(str(tmp_path / "run"))["training_score"] > 0.9
    assert "head_start was mean and is cls" in cli("finetune", status=1, head_start="cls", **asked).err


@pytest.mark.parametrize(("recipe", "start"), [("fast", "mean"), ("original", "cls")])
def test_further_pretraining_passes_the_heads_start_on(cli, flags, tmp_path, recipe, start):
    asked = flags("classify", model=dataclasses.replace(small_model(), facts={"recipe": recipe}))
    (tmp_path / "train").write_text(single_texts(60, 1))
    (tmp_path / "text.txt").write_text("the cat sat\nthe dog ran\n\n" * 9)
    paths = {"vocab_file": tmp_path / "start", "output_file": tmp_path / "records"}
    cli("create-data", input_file=tmp_path / "text.txt", max_seq_length=16, **paths)
    adapted = {"input_file": tmp_path / "records", "output_dir": tmp_path / "adapted", "learning_rate": 0}
    cli("pretrain", init_checkpoint=tmp_path / "start", num_train_steps=1, **adapted)
    if recipe == "fast":
        cli("pretrain", num_train_steps=2, **adapted)
    options = bertsmith.FinetuneOptions(**asked | {"eval_file": "", "init_checkpoint": tmp_path / "adapted"})
    plan, _ = plan_finetuning(options, StoredRun())
    assert plan.settings.head_start == start


def test_a_run_that_has_not_fitted_its_rows_says_so_last(cli, flags):
    asked = flags("classify", learning_rate=0, num_train_epochs=0.1, head_start="random")
    assert (
        "has not fitted its training rows: its accuracy on them is 0.3"
        in cli("finetune", **asked).out.splitlines()[-1]
    )


@pytest.fixture
def distilling(flags, model_of, tmp_path):
    """The flags for a student of a RoBERTa with random weights and other tokens, and no labels."""

    def make(task, labels, lines):
        model, rng = model_of("roberta"), np.random.default_rng(1)
        info = TaskInfo(task, labels) if labels else None
        weights = {
            name: rng.normal(
                name.endswith("gamma"), 2 if "word" in name else 0.2 * (len(shape) - 1), shape
            ).astype(np.float32)
            for shapes in model.config.parts(info).values()
            for name, shape in shapes.items()
        }
        save_run(dataclasses.replace(model, task=info, weights=weights), tmp_path / "teacher")
        (tmp_path / "texts").write_text("\n".join(lines))
        asked = flags("classify", model=small_model(**NO_DROPOUT), train_file=None, eval_file=None)
        asked |= {"task": task, "teacher": tmp_path / "teacher", "unlabeled_file": tmp_path / "texts"}
        return {name: value for name, value in asked.items() if value is not None}

    return make


TEXTS = ["the cat sat", "dog", "running on the mat.", "北京 ran", "cafe", "a dog sat on a cat"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "labels", "field"),
    [
        ("classify", ("z", "y", "x"), "probabilities"),
        ("multilabel", ("z", "y"), "probabilities"),
        ("regress", ("score",), "score"),
        ("tag", ("O", "B-X", "I-X"), "tags"),
    ],
)
def test_a_student_learns_its_teachers_outputs(cli, distilling, predict, tmp_path, task, labels, field):
    asked = distilling(task, labels, [*TEXTS, ""]) | {"num_train_epochs": 150, "max_seq_length": 8}
    last = cli("finetune", **asked).out.splitlines()[-3:]
    assert [line.split()[0] for line in last[1:]] == ["teacher", "student"] and "texts a second" in last[0]
    assert load_model(tmp_path / "run").task.labels == labels
    both = (
        predict("\n".join(TEXTS), checkpoint=tmp_path / name, plain_text=True) for name in ("teacher", "run")
    )
    expected, found = ([each[field] for each in own] for own in both)
    assert len(set(map(json.dumps, expected))) > 4
    for one, other in zip(expected, found, strict=True):
        assert other == pytest.approx(one, abs=0.03)


def test_a_students_vectors_lie_as_its_teachers_do(cli, distilling, tmp_path):
    cli("finetune", **distilling("embed", (), TEXTS), num_train_epochs=150)
    theirs, ours = (embed(str(tmp_path / name), TEXTS, normalize=True) for name in ("teacher", "run"))
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=0.03)


@pytest.mark.slow
def test_the_teacher_sees_each_text_once_and_a_stopped_run_resumes_exactly(
    cli, distilling, tmp_path, monkeypatch
):
    monkeypatch.setattr(teacher, "_TEXTS_IN_A_FILE", 2)
    asked = distilling("classify", ("feline", "城市", "canine"), TEXTS)
    (tmp_path / "train").write_text(single_texts(6, 1))
    asked |= {"train_file": tmp_path / "train", "eval_share": 0.5, "save_checkpoints_steps": 1}
    asked |= {"num_train_epochs": 4}
    bertsmith.finetune(bertsmith.FinetuneOptions(**asked | {"output_dir": tmp_path / "whole"}))
    seen = []
    for stop in (("teacher", 4), ("training", 3)):

        def progress(stage, done, *_, stop=stop):
            seen.extend([done] * (stage == "teacher"))
            if stage == stop[0] and done >= stop[1]:
                raise TrainingStopped(0, "the test")

        with pytest.raises(TrainingStopped):
            bertsmith.finetune(bertsmith.FinetuneOptions(**asked), progress=progress)
    assert seen == [2, 4, 4, 6]  # The stop cost the file that it struck.
    next((tmp_path / "run").glob("teacher-*/2.npy")).write_bytes(b"damaged")
    first_file = next((tmp_path / "run").glob("teacher-*/0.npy"))
    np.load(first_file, mmap_mode="r+")[:] = 0  # It stays a valid array of the right shape.
    cli("finetune", **asked)
    assert_same_weights(*(load_model(tmp_path / name).weights for name in ("run", "whole")))
    evaluation = cli("evaluate", checkpoint=tmp_path / "run", eval_file=tmp_path / "train").out
    assert "was trained on 3 of the scored examples" in evaluation
    outcome = read_outcome(str(tmp_path / "run"))
    assert outcome["student"]["score"] in (0, 1 / 3, 2 / 3, 1)
    assert outcome["teacher"]["score"] is None  # It does not tell which of these rows it was trained on.

    cli("export", checkpoint=tmp_path / "run", export_dir=tmp_path / "out")
    assert load_model(tmp_path / "out").facts["teacher"] == "teacher"
    save_run(random_model(TaskInfo("classify", ("feline", "城市", "canine"))), tmp_path / "other")
    assert (
        "the teacher or its texts changed"
        in cli("finetune", status=1, **asked | {"teacher": tmp_path / "other"}).err
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("texts", "the cat.\n\ndog ran\n"),
        ("texts.csv", "id,text\r\n1,the cat.\r\n2,dog ran\r\n"),
        ("texts.jsonl", '{"tokens": ["the", "cat", "."]}\n{"tokens": ["dog", "ran"]}'),
        ("texts.txt", "the\tO\ncat\tB-X\n.\tO\n\ndog\tO\nran\tO\n"),
        ("texts.conll", "the\ncat\n.\n\ndog\nran\n"),
    ],
)
def test_a_taggers_texts_may_have_any_layout_and_its_labels_be_only_some(distilling, tmp_path, name, content):
    asked = distilling("tag", ("O", "B-X", "I-X"), []) | {"unlabeled_file": tmp_path / name}
    (tmp_path / name).write_text(content)
    (tmp_path / "train").write_text("cat\tB-X\nsat\tO\n")
    options = bertsmith.FinetuneOptions(**asked, train_file=tmp_path / "train")
    _, inputs = plan_finetuning(options, StoredRun())
    words = [[word.strip() for word in each.words] for each in inputs.distillation.texts.examples]
    assert words == [["the", "cat", "."], ["dog", "ran"]] and inputs.task.labels == ("O", "B-X", "I-X")


def test_a_teacher_that_does_not_suit_is_refused(cli, distilling, tmp_path):
    asked = distilling("classify", ("feline", "canine"), TEXTS)

    def refusal(**changes):
        return cli("finetune", status=1, **asked | changes).err

    (tmp_path / "train").write_text(single_texts(6, 1))
    assert "has the label '城市', which" in refusal(train_file=tmp_path / "train")
    assert "Fine-tune it with --task=tag first" in refusal(task="tag")
    assert "no fine-tuned head" in refusal(teacher=tmp_path / "start")
    assert "--teacher is for" in refusal(task="qa")
    assert "Give both" in refusal(unlabeled_file="")
    (tmp_path / "texts").write_text("\n \n")
    assert "the file is empty" in refusal() and not (tmp_path / "run").exists()
