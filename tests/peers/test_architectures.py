"""RoBERTa, XLM-R, DistilBERT, ModernBERT and other tokenizers, beside transformers on tiny random models."""

import json

import numpy as np
import pytest
import tensorflow as tf

import bertsmith
from bertsmith.execution.weights import using_weights
from bertsmith.formats import names
from bertsmith.formats.loading import load_model
from bertsmith.model.networks import network_for
from bertsmith.pretraining.model_fn import encode, task_losses
from bertsmith.records.packing import RowLayout
from bertsmith.text.framing import pad
from tests.data.support import FIXTURES
from tests.peers.environments import ROOT, run_peer

SCRIPT = ROOT / "tests/peers/in_architectures.py"
KINDS = (
    "roberta",
    "xlm-roberta",
    "camembert",
    "distilbert",
    "modernbert",
    "modernbert-cls",
    "bert-unigram",
    "bert-markers",
)
HEADS = ("MaskedLM", "SequenceClassification", "TokenClassification", "QuestionAnswering")
# The second is several times as long as a local layer sees.
TEXTS = ["The ferry leaves.", "A gull follows the boat   as far as the lighthouse [E1] café", "the bell rang"]
PAIRS, MASKED = ["Bread.", "No", "The baker folds"], [1, 3]


def in_transformers(root, jobs):
    (root / "jobs.json").write_text(json.dumps(jobs))
    run_peer("transformers", SCRIPT, "run", root / "jobs.json")
    return {name: dict(np.load(root / f"{name}.npz")) for name in jobs}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    run_peer(
        "transformers", SCRIPT, "make", folder := tmp_path_factory.mktemp("kinds"), FIXTURES / "corpus.txt"
    )
    return folder


@pytest.fixture(scope="module")
def theirs(root):
    """Their results for each model, and for our export of it."""
    jobs = {}
    for kind in KINDS:
        for head in HEADS:
            source, copy = root / kind / head, root / kind / f"{head}-export"
            bertsmith.export(
                bertsmith.ExportOptions(checkpoint=source, export_dir=copy, format="huggingface")
            )
            job = {"head": head, "texts": TEXTS} | (
                {"masked": MASKED} if head == "MaskedLM" else {"pairs": PAIRS}
            )
            jobs |= {f"{kind} {folder.name}": job | {"folder": str(folder)} for folder in (source, copy)}
    return in_transformers(root, jobs)


def inputs_of(model, *columns):
    return pad(
        [
            model.tokenizer.frame(list(map(model.tokenizer.encode, texts)))
            for texts in zip(*columns, strict=True)
        ]
    )


@pytest.mark.parametrize("kind", KINDS)
def test_ids_and_offsets_are_theirs(root, theirs, kind):
    model, expected = load_model(root / kind / "MaskedLM"), theirs[f"{kind} MaskedLM"]
    assert bool(model.vocabulary.own_casing) == (kind != "distilbert")  # That one gets our own WordPiece.
    for text, ids, mask, spans in zip(
        TEXTS, *(expected[name] for name in ("input_ids", "attention_mask", "offset_mapping")), strict=True
    ):
        inside = slice(1, mask.sum() - 1)
        assert model.tokenizer.encode_with_spans(text) == (
            ids[inside].tolist(),
            list(map(tuple, spans[inside])),
        )


@pytest.mark.parametrize("head", HEADS[1:])
@pytest.mark.parametrize("kind", KINDS)
def test_each_head_gives_their_logits_for_padded_pairs(root, theirs, kind, head):
    model, expected = load_model(root / kind / head), theirs[f"{kind} {head}"]
    inputs, used = inputs_of(model, TEXTS, PAIRS), expected["attention_mask"] > 0
    np.testing.assert_array_equal(inputs["input_ids"][used], expected["input_ids"][used])
    with using_weights(model.variables()):
        encoded = network_for(model.config).encode(inputs)
        logits, attention = (
            network_for(model.config).task_logits(encoded, model.task).numpy(),
            np.stack(encoded.attention()),
        )
    if head == "SequenceClassification":
        np.testing.assert_allclose(logits[:, 0], expected["logits"], atol=1e-4)
    else:
        wanted = (
            np.stack([expected["start_logits"], expected["end_logits"]], -1)
            if "Q" in head
            else expected["logits"]
        )
        np.testing.assert_allclose(logits[used], wanted[used], atol=1e-4)
    asking = np.broadcast_to(used[None, :, None], attention.shape[:-1])
    np.testing.assert_allclose(attention[asking], expected["attentions"][asking], atol=1e-4)


@pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_loss_and_its_gradients_are_theirs(root, theirs, kind, packed):
    model, expected = load_model(root / kind / "MaskedLM"), theirs[f"{kind} MaskedLM"]
    features = inputs_of(model, TEXTS)
    features |= {
        "masked_lm_positions": np.tile(np.int32(MASKED), (len(TEXTS), 1)),
        "masked_lm_ids": features["input_ids"][:, MASKED],
        "masked_lm_weights": np.ones((len(TEXTS), len(MASKED)), np.float32),
    }
    features["input_ids"][:, MASKED] = model.vocabulary.mask_id
    if packed:  # The two short texts share a row.
        order = {name: rows[[0, 2, 1]] for name, rows in features.items()} | {
            "next_sentence_labels": np.zeros((3, 1))
        }
        layout = RowLayout(features["input_ids"].shape[1], 2, 2 * len(MASKED))
        features = layout.lay_out(order, np.array([[True, True], [True, False]]))
        del features["next_sentence_labels"]
    weights, features = model.variables(), tf.nest.map_structure(tf.constant, features)
    if kind.startswith("bert-"):  # Pretraining asks for all of BERT's heads.
        parts = model.config.parts(None)
        weights |= {
            name: tf.zeros(shape) for name, shape in (parts["pooler"] | parts["next-sentence head"]).items()
        }
    with tf.GradientTape() as tape, using_weights(weights):
        found = task_losses(model.config, encode(model.config, features, False, False), features, {})[
            "masked_lm"
        ]
    assert float(found.loss) == pytest.approx(expected["loss"], abs=1e-4)
    for name, gradient in tape.gradient(found.loss, {name: weights[name] for name in model.weights}).items():
        ours = np.asarray(tf.convert_to_tensor(gradient))
        wanted = expected[f"gradient {names.to_transformers(name, model.config.renames(None))}"]
        np.testing.assert_allclose(
            ours.T if name.endswith("kernel") else ours, wanted, atol=1e-4, err_msg=name
        )


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("kind", KINDS)
def test_an_export_loads_there_whole_as_its_own_class_and_computes_the_same(theirs, kind, head):
    source, copy = theirs[f"{kind} {head}"], theirs[f"{kind} {head}-export"]
    assert not copy["problems"].size and copy["class"] == source["class"]
    for name in ("input_ids", "logits", "start_logits"):
        np.testing.assert_allclose(copy.get(name, 0), source.get(name, 0), atol=1e-6, err_msg=name)
