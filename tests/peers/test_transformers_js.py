"""ONNX exports in transformers.js: its tokenizer and its runtime together give our logits."""

import dataclasses
import json
import subprocess

import numpy as np
import pytest

import bertsmith
from bertsmith.formats.loading import load_model
from tests.formats import foreign
from tests.formats.encoders import byte_level_vocabulary, inputs_for, random_encoder, task_logits
from tests.formats.models import TASKS, VOCABULARY, save_run
from tests.peers.environments import PEERS, ROOT, peer_environment
from tests.peers.test_architectures import in_transformers

TEXTS = ["The cat sat on the mat.", "Café 北京", "dogs ran"]
PAIRS = ["A dog ran.", "the cat", "on the mat sat the cat"]
TASK = dataclasses.replace(TASKS["classify"], settings={"max_seq_length": 64})
KINDS = (
    "bert",
    "published bert",
    "bert with a normalizer",
    "roberta",
    "skipping roberta",
    "distilbert",
    "modernbert",
)
WITH_SEGMENTS = KINDS[:3]


def models_in(root):
    published = load_model(foreign.published(root / "published")).vocabulary
    normalizing = load_model(foreign.with_normalizer(root / "normalizer")).vocabulary
    return {
        "bert": random_encoder("bert", VOCABULARY, TASK),
        "published bert": random_encoder("bert", published, TASK),
        "bert with a normalizer": random_encoder("bert", normalizing, TASK),
        "roberta": random_encoder("roberta", byte_level_vocabulary(root / "bpe.json"), TASK),
        "skipping roberta": random_encoder("roberta", task=TASK, first_position=4, skips_pad_token_id=True),
        "distilbert": random_encoder("distilbert", VOCABULARY, TASK),
        "modernbert": random_encoder("modernbert", VOCABULARY, TASK, local_attention=4),
    }


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("javascript")
    jobs = {}
    for kind, model in models_in(root).items():
        run = save_run(model, root / f"{kind} run")
        options = {"checkpoint": run, "export_dir": root / kind, "quantize": "int8", "max_int8_loss": 100}
        bertsmith.export(bertsmith.ExportOptions(**options))
        job = {"folder": str(root / kind), "auto_class": "AutoModelForSequenceClassification"}
        jobs[kind] = job | {"texts": TEXTS, "pairs": PAIRS, "dtype": "fp32"}
    jobs["int8"] = jobs["bert"] | {"dtype": "q8"}
    (root / "javascript.json").write_text(json.dumps(jobs))
    return root


def run_node(root, device):
    peer = PEERS / "javascript"
    return subprocess.run(
        [peer / "bin/node", ROOT / "tests/peers/in_transformers_js.cjs", root / "javascript.json", device],
        env=peer_environment() | {"NODE_PATH": str(peer / "node_modules")},
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module", params=["cpu", "webgpu"])
def theirs(request, root):
    done = run_node(root, request.param)
    if request.param == "webgpu" and "Failed to get a WebGPU adapter" in done.stderr:
        pytest.skip("WebGPU needs a GPU, or a driver that stands in for one, such as Mesa's lavapipe.")
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("kind", KINDS)
def test_padded_pairs_get_our_ids_segments_and_logits(root, theirs, kind):
    model = load_model(root / f"{kind} run")
    inputs = inputs_for(model, TEXTS, PAIRS)
    used = inputs["input_mask"] > 0
    np.testing.assert_array_equal(np.array(theirs[kind]["input_ids"])[used], inputs["input_ids"][used])
    if kind in WITH_SEGMENTS:
        np.testing.assert_array_equal(theirs[kind]["token_type_ids"], inputs["segment_ids"])
    np.testing.assert_allclose(theirs[kind]["logits"], task_logits(model, inputs)[:, 0], atol=1e-4)


def test_the_int8_file_is_the_one_that_it_loads_as_q8(theirs):
    error = np.abs(np.subtract(theirs["int8"]["logits"], theirs["bert"]["logits"])).max()
    assert 1e-4 < error < 0.1


def test_transformers_still_follows_our_tokenizer_under_the_class_that_gives_segments(root):
    texts = [*TEXTS[:2], f"ｃａｔ {foreign.LONG_WORD[:40]}"]
    job = {"head": "SequenceClassification", "texts": texts, "pairs": PAIRS}
    found = in_transformers(root, {kind: job | {"folder": str(root / kind)} for kind in WITH_SEGMENTS})
    for kind in WITH_SEGMENTS:
        model = load_model(root / f"{kind} run")
        expected = task_logits(model, inputs_for(model, texts, PAIRS))[:, 0]
        np.testing.assert_allclose(found[kind]["logits"], expected, atol=1e-4, err_msg=kind)
