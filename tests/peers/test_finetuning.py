"""Fine-tuning, exported predictions and metrics, beside transformers, seqeval, scikit-learn and SciPy."""

import json
import random
import re

import numpy as np
import pytest

import bertsmith
from bertsmith import ExportOptions, export
from bertsmith.finetuning.classify import score_classes
from bertsmith.finetuning.entities import score_tags
from bertsmith.finetuning.multilabel import score_label_sets
from bertsmith.finetuning.options import FinetuneOptions, PredictOptions
from bertsmith.finetuning.regress import score_numbers
from bertsmith.finetuning.run import finetune
from bertsmith.formats.loading import load_model
from bertsmith.model.task_heads import TaskInfo
from tests.finetuning import samples
from tests.finetuning.test_intervals import margin_of_seeds
from tests.formats.models import random_model, save_run
from tests.peers.environments import ROOT, run_peer
from tests.pretraining.support import without_xla

rng = random.Random(0)
SCHEMES = (
    ["O", "B-a", "I-a", "B-b-c", "I-b-c"],
    ["O", "B-a", "I-a", "E-a", "S-a", "I-b", "E-b"],
    ["O", "B", "I"],
)
TAGGINGS = [
    [[rng.choices(tags, k=length) for length in (9, 1, 0, 30)] for _ in ("actual", "predicted")]
    for tags in SCHEMES * 30
] + [[[["O", "B-a"]], [["O", "O"]]], [[["O"]], [["O"]]]]
LABELLINGS = [[rng.choices(range(rng.randint(1, 5)), k=12) for _ in range(2)] for _ in range(50)]
NUMBERS = [[[rng.randint(0, 5) / 2 for _ in range(30)] for _ in range(2)] for _ in range(20)]
INDICATORS = [
    [[[int(rng.random() < 0.2) for _ in range(4)] for _ in range(5)] for _ in range(2)] for _ in range(50)
]
SEEDS = [[[rng.gauss(0, spread) for _ in range(count)] for spread in (1, 3)] for count in (2, 3, 5, 40)]

TINY, CROSS_ENCODER = "google/bert_uncased_L-2_H-128_A-2", "cross-encoder/ms-marco-MiniLM-L6-v2"
LINES = ["The ferries leave at seven.", "Ferry the seven at leaves.", "Café 北京 unquestionably " * 12]
RANKED = [
    ["When does the ferry leave?", "It leaves at seven."],
    ["When does the ferry leave?", "Bread is warm."],
]
PAIRS = [["The CAFÉ ran.", "北京"], ["dog " * 60, "sat on the mat"]]
PAIRS_TABLE = "\n".join(map("\t".join, [["text", "text_pair"], *PAIRS]))
SENTENCES = [["Running", "cats", "北", "京"], ["dog's", "mat"]]
QUESTIONS = [["the cat?", "The CAFÉ sat on  北京, running."], ["x", "dogs ran"]]


def questions_of_one_length(count):
    """transformers lets padding into the softmax over positions, so these need none."""
    paragraphs = []
    for index in range(count):
        before = "".join(f"{word} " for word in rng.choices(["the", "sat", "on"], k=index % 5))
        asked = {"question": "x", "answers": [{"text": "Cat ran", "answer_start": len(before)}]}
        paragraphs.append({"context": f"{before}Cat ran" + " mat" * (5 - index % 5), "qas": [asked]})
    return json.dumps({"data": [{"paragraphs": paragraphs}]})


# The labels, the training file, and a file to predict.
TASKS = {
    "classify": (("canine", "feline", "城市"), samples.table(14, 0), PAIRS_TABLE),
    "regress": (("score",), re.sub(r"1200|1900|e3", "0", samples.scored(14, 0)), PAIRS_TABLE),
    "multilabel": (("pet", "purrs"), samples.listed(14, 0), PAIRS_TABLE),
    "tag": (("B-LOC", "B-PET", "I-LOC", "O"), samples.columns(14, 0), "\n\n".join(map("\n".join, SENTENCES))),
    "qa": (
        (),
        questions_of_one_length(14),
        json.dumps([{"question": q, "context": c} for q, c in QUESTIONS]),
    ),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("finetuning")


def exported(source, folder):
    export(ExportOptions(checkpoint=str(source), export_dir=str(folder), format="huggingface"))
    return str(folder)


@pytest.fixture(scope="module")
@without_xla()
def theirs(root):
    """Trains each task on both sides. With the head given, no dropout and one batch, nothing is random."""
    trainings = []
    for task, (labels, content, _) in TASKS.items():
        start = random_model(TaskInfo(task, labels), max_position_embeddings=48, **samples.NO_DROPOUT)
        (data := root / f"{task}.data").write_text(content)
        flags = {
            "task": task,
            "init_checkpoint": exported(save_run(start, root / task / "random"), root / task / "start"),
            **dict.fromkeys(("train_file", "eval_file"), str(data)),
            "num_train_epochs": 20,
            "learning_rate": 2e-3,
            "train_batch_size": 16,
            "random_seed": 1,
        }
        finetune(
            FinetuneOptions(**flags, output_dir=str(root / task / "ours"), gradient_accumulation_steps=2)
        )
        exported(root / task / "ours", root / task / "export")
        trainings.append(
            [*(f"--{k}={v}" for k, v in flags.items()), f"--output_dir={root / task / 'theirs'}"]
        )
    jobs = {
        "finetune": trainings,
        "score_tags": TAGGINGS,
        "score_labels": LABELLINGS,
        "classify": [[str(root / task / "export"), PAIRS] for task in ("classify", "regress", "multilabel")],
        "score_numbers": NUMBERS,
        "score_indicators": INDICATORS,
        "margin": SEEDS,
        "rank": [[CROSS_ENCODER, RANKED]],
        "likelihoods": [[TINY, LINES]],
        "tag": [[str(root / "tag/export"), SENTENCES]],
        "answer": [[str(root / "qa/export"), *asked] for asked in QUESTIONS],
    }
    (root / "jobs.json").write_text(json.dumps(jobs))
    return json.loads(
        run_peer("transformers", ROOT / "tests/finetuning/in_transformers.py", root / "jobs.json")
    )


def predictions(root, task, model="ours"):
    (root / "new").write_text(TASKS[task][2])
    paths = {"checkpoint": root / task / model, "input_file": root / "new", "output_file": root / "out"}
    bertsmith.predict(PredictOptions(**{name: str(path) for name, path in paths.items()}))
    return samples.read_predictions(root / "out")


@pytest.mark.parametrize("task", TASKS)
def test_training_reaches_the_weights_and_scores_of_transformers(theirs, root, task):
    start, ours = (load_model(str(root / task / name)) for name in ("start", "ours"))
    peer = load_model(str(root / task / "theirs"), vocab_file=str(root / task / "start"))
    for name, value in peer.weights.items():
        np.testing.assert_allclose(ours.weights[name], value, atol=3e-4, err_msg=name)
    assert (
        min(
            np.abs(ours.weights[n] - start.weights[n]).max()
            for n in peer.weights
            if "encoder" in n and "kernel" in n
        )
        > 0.01
    )
    scores, peer_scores = (samples.read_results(root / task / side) for side in ("ours", "theirs"))
    assert {name: scores[name] for name in peer_scores} == pytest.approx(
        peer_scores, rel=1e-4 if task == "regress" else None
    )


@pytest.mark.parametrize(("place", "task"), list(enumerate(["classify", "regress", "multilabel"])))
def test_an_exported_classifier_predicts_as_ours(theirs, root, place, task):
    for ours, expected in zip(predictions(root, task, "export"), theirs["classify"][place], strict=True):
        assert (ours.get("probabilities") or {"score": ours["score"]}) == pytest.approx(expected, abs=1e-5)


def test_a_published_cross_encoder_gives_its_scores(theirs, root):
    (root / "new").write_text(json.dumps([{"query": query, "passage": text} for query, text in RANKED]))
    bertsmith.predict(
        PredictOptions(checkpoint=CROSS_ENCODER, input_file=root / "new", output_file=root / "out")
    )
    np.testing.assert_allclose(
        [[each["score"] for each in samples.read_predictions(root / "out")]], theirs["rank"], atol=1e-3
    )


def test_pseudo_log_likelihoods_equal_a_loop_in_transformers(theirs, root):
    (root / "new").write_text("\n".join(LINES))
    bertsmith.score(
        bertsmith.ScoreOptions(checkpoint=TINY, input_file=root / "new", output_file=root / "out")
    )
    ours = [each["pseudo_log_likelihood"] for each in samples.read_predictions(root / "out")]
    np.testing.assert_allclose([ours], theirs["likelihoods"], atol=1e-3, rtol=0)


def test_an_exported_tagger_predicts_as_ours(theirs, root):
    assert [[each["tags"] for each in predictions(root, "tag", "export")]] == theirs["tag"]


def test_an_exported_question_answerer_predicts_as_ours(theirs, root):
    ours = [[each["start"], each["end"], each["score"]] for each in predictions(root, "qa")]
    np.testing.assert_allclose(ours, theirs["answer"], atol=1e-3)


def test_entity_scores_equal_seqevals(theirs):
    ours = [list(score_tags(*tagging).metrics.values()) for tagging in TAGGINGS]
    np.testing.assert_allclose(ours, theirs["score_tags"], atol=1e-12)


def test_classification_scores_equal_scikit_learns(theirs):
    ours = [list(score_classes(*labelling).values()) for labelling in LABELLINGS]
    np.testing.assert_allclose(ours, theirs["score_labels"], atol=1e-12)


def test_the_other_scores_and_the_margin_equal_scipys_and_scikit_learns(theirs):
    ours = [list(score_numbers(*np.array(pair)).metrics.values()) for pair in NUMBERS]
    np.testing.assert_allclose(ours, theirs["score_numbers"], atol=1e-12)
    sets = [[[np.flatnonzero(row).tolist() for row in rows] for rows in pair] for pair in INDICATORS]
    ours = [list(score_label_sets(*pair, range(4)).metrics.values()) for pair in sets]
    np.testing.assert_allclose(ours, theirs["score_indicators"], atol=1e-12)
    np.testing.assert_allclose([margin_of_seeds(*pair) for pair in SEEDS], theirs["margin"], rtol=1e-5)
