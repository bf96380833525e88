"""`--task=embed` and a fitted head, beside pytrec_eval, sentence-transformers and transformers."""

import json

import numpy as np
import pytest

import bertsmith
from bertsmith.downstream.embed import embed
from bertsmith.finetuning.retrieval import Judgements, dot_products, score_rankings
from tests.finetuning import samples
from tests.finetuning.test_few_labels import single_texts
from tests.finetuning.test_search import pairs
from tests.formats.models import save_run
from tests.peers.environments import ROOT, run_peer

TEXTS = ["a cat", "The dog sat on the mat. " * 9]
rng = np.random.default_rng(0)
# Small whole numbers give many ties. Grades run from -1 to 3, so some queries have no match.
SEARCHES = [
    (
        rng.integers(-2, 3, (20, 4)),
        rng.integers(-2, 3, (count, 4)),
        [
            {int(place): int(rng.integers(-1, 4)) for place in rng.choice(count, rng.integers(1, most))}
            for _ in range(20)
        ],
    )
    for count, most in ((3, 3), (40, 2), (300, 2), (300, 30), (3000, 300))
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("search")
    start = save_run(samples.small_model(), root / "start")
    for task, content, own in (
        ("embed", pairs(24, 0), {}),
        ("classify", single_texts(24, 0), {"head_start": "mean"}),
    ):
        (root / "train").write_text(content)
        flags = {
            "train_file": root / "train",
            "output_dir": root / task,
            "num_train_epochs": 2,
            "max_seq_length": 20,
        }
        bertsmith.finetune(bertsmith.FinetuneOptions(task=task, init_checkpoint=start, **flags, **own))
        bertsmith.export(
            bertsmith.ExportOptions(checkpoint=root / task, export_dir=root / f"{task}-out", format="onnx")
        )
    return root


@pytest.fixture(scope="module")
def theirs(root):
    jobs = {
        "score_search": [
            [(queries @ passages.T).tolist(), relevant] for queries, passages, relevant in SEARCHES
        ],
        "encode": [[str(root / "embed-out"), TEXTS]],
        "classify": [[str(root / "classify-out"), [[text, None] for text in TEXTS]]],
    }
    (root / "jobs.json").write_text(json.dumps(jobs))
    return json.loads(
        run_peer("transformers", ROOT / "tests/finetuning/in_transformers.py", root / "jobs.json")
    )


def test_the_scores_equal_pytrec_evals(theirs):
    def judged(grades):
        matches = sorted(place for place, grade in grades.items() if grade > 0)
        return Judgements(np.array(matches, int), np.array([grades[place] for place in matches]))

    ours = [
        score_rankings(dot_products(1.0 * queries, passages), list(map(judged, grades))).mean(axis=0)
        for queries, passages, grades in SEARCHES
    ]
    np.testing.assert_allclose(ours, theirs["score_search"], atol=1e-9)


def test_sentence_transformers_gives_the_runs_vectors(theirs, root):
    np.testing.assert_allclose([embed(str(root / "embed"), TEXTS)], theirs["encode"], atol=1e-5)


def test_a_classifier_with_the_added_layer_predicts_the_same_in_transformers(theirs, root):
    (root / "new").write_text("\n".join(TEXTS))
    flags = {"input_file": root / "new", "output_file": root / "out", "plain_text": True}
    bertsmith.predict(bertsmith.PredictOptions(checkpoint=root / "classify", **flags))
    for ours, expected in zip(samples.read_predictions(root / "out"), theirs["classify"][0], strict=True):
        assert ours["probabilities"] == pytest.approx(expected, abs=1e-4)
