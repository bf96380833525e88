"""Exports in the tools that they are for, and those tools' models here."""

import functools
import json

import numpy as np
import pytest

from bertsmith import ExportOptions, export
from bertsmith.downstream.attention import attention
from bertsmith.downstream.embed import embed, embed_stream
from bertsmith.downstream.fill_mask import fill_mask
from bertsmith.downstream.inputs import encode_with_masks
from bertsmith.execution.weights import using_weights
from bertsmith.formats.loading import load_model
from bertsmith.model import heads
from bertsmith.model.networks import network_for
from bertsmith.text.casing import Casing
from bertsmith.text.framing import pad
from tests.formats.models import TASKS, assert_same_model, random_model, reference, save_run
from tests.peers.environments import ROOT, run_peer

close = functools.partial(np.testing.assert_allclose, atol=1e-4, rtol=0)

TINY = "google/bert_uncased_L-2_H-128_A-2"
TEXTS, PAIRS = ["The café [MASK].", "北京"], ["dogs", "the cat ran"]
QUESTION = "The capital of France is [MASK]."
OURS = {
    "tanh": (random_model(), "AutoModelForPreTraining", "BertForPreTraining"),
    "erf": (
        random_model(hidden_act="gelu_erf", layer_norm_eps=1e-2, casing=Casing(False)),
        "AutoModelForPreTraining",
        "BertForPreTraining",
    ),
    "accents": (
        random_model(casing=Casing(True, False), without=["pooler", "next-sentence head"]),
        "AutoModelForMaskedLM",
        "BertForMaskedLM",
    ),
    "body": (random_model(without=["masked-LM head", "next-sentence head"]), "AutoModel", "BertModel"),
    "classify": (
        random_model(TASKS["classify"]),
        "AutoModelForSequenceClassification",
        "BertForSequenceClassification",
    ),
    "tag": (random_model(TASKS["tag"]), "AutoModelForTokenClassification", "BertForTokenClassification"),
    "qa": (random_model(TASKS["qa"]), "AutoModelForQuestionAnswering", "BertForQuestionAnswering"),
}


def exported(source, folder, format):
    export(ExportOptions(checkpoint=str(source), export_dir=str(folder), format=format))
    return str(folder)


def in_transformers(jobs, folder):
    (folder / "jobs.json").write_text(json.dumps(jobs))
    return json.loads(
        run_peer("transformers", ROOT / "tests/formats/in_transformers.py", folder / "jobs.json")
    )


def outputs_of(model, inputs):
    with using_weights(model.variables()):
        encoded = network_for(model.config).encode(inputs)
        outputs = {"sequence_output": encoded.layers[-1]}
        if model.has("pooler"):
            outputs["pooled_output"] = pooled = encoded.pooled(1)[:, 0]
            if model.has("next-sentence head"):
                outputs["next_sentence_logits"] = heads.next_sentence_logits(model.config, pooled)
        if model.has("masked-LM head"):
            outputs["logits"] = network_for(model.config).masked_lm_logits(
                encoded.layers[-1], encoded.embedding_table
            )
        if model.task:
            logits = network_for(model.config).task_logits(encoded, model.task)
            outputs["logits"] = logits[:, 0] if model.task.head.is_pooled else logits
    return outputs


def assert_computes_like(theirs, model, texts=TEXTS, pairs=PAIRS, atol=1e-4):
    """Compares the ids and every output of the transformers model. Returns the largest difference."""
    inputs = pad([encode_with_masks(model, *pair) for pair in zip(texts, pairs, strict=True)])
    inputs["input_ids"][inputs["input_mask"] == 0] = model.vocabulary.pad_id
    assert [inputs[name].tolist() for name in ("input_ids", "input_mask", "segment_ids")] == [
        theirs[name] for name in ("input_ids", "attention_mask", "token_type_ids")
    ]
    outputs = outputs_of(model, inputs)
    ours = {
        "last_hidden_state": lambda: outputs["sequence_output"],
        "pooler_output": lambda: outputs["pooled_output"],
        "logits": lambda: outputs["logits"],
        "prediction_logits": lambda: outputs["logits"],
        "seq_relationship_logits": lambda: outputs["next_sentence_logits"],
        "start_logits": lambda: outputs["logits"][..., 0],
        "end_logits": lambda: outputs["logits"][..., 1],
    }
    differences = [
        np.abs(ours[name]()[..., : np.shape(theirs[name])[-1]] - np.float32(theirs[name])).max()
        for name in ours.keys() & theirs.keys()
    ]
    assert max(differences) < atol
    return max(differences)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("formats")


@pytest.fixture(scope="module")
def theirs(folder):
    """One transformers process does every job, because it takes longer to start than to do them."""
    jobs = {}
    for name, (model, auto_class, _) in OURS.items():
        source = exported(save_run(model, folder / f"{name}-run"), folder / name, "huggingface")
        jobs[name] = {"model": source, "auto_class": auto_class, "save": str(folder / f"{name}-saved")}
    for dtype in ("bfloat16", "float16"):
        jobs[dtype] = jobs["erf"] | {"save": str(folder / f"{dtype}-saved"), "dtype": dtype, "shard": "4KB"}
    jobs["auto"] = {"model": jobs["tanh"]["model"], "auto_class": "AutoModel"}
    jobs["hub"] = {"model": TINY, "auto_class": "AutoModelForPreTraining", "top": 2000}
    round_trip = exported(exported(TINY, folder / "tiny", "checkpoint"), folder / "tiny-hf", "huggingface")
    jobs["round trip"] = jobs["hub"] | {"model": round_trip, "fill": QUESTION}
    jobs = {name: job | {"texts": TEXTS, "pairs": PAIRS} for name, job in jobs.items()}
    jobs["long"] = {**jobs["classify"], "texts": [" ".join("abcdefghijkl")], "pairs": None, "save": None}
    return in_transformers(jobs, folder)


@pytest.mark.parametrize("name", OURS)
def test_transformers_loads_an_export_whole_and_computes_the_same(name, theirs):
    model, _, class_name = OURS[name]
    assert (theirs[name]["class"], theirs[name]["problems"]) == (class_name, [])
    assert_computes_like(theirs[name], model)
    if name in ("classify", "tag"):
        assert theirs[name]["labels"] == list(model.task.labels)


def test_the_tolerance_tells_the_two_forms_of_gelu_apart(theirs):
    with pytest.raises(AssertionError):
        assert_computes_like(theirs["tanh"], random_model(hidden_act="gelu_erf"))


def test_transformers_cuts_a_long_text_as_fine_tuning_did(theirs):
    tokens = OURS["classify"][0].vocabulary.tokens
    assert " ".join(tokens[i] for i in theirs["long"]["input_ids"][0]) == "[CLS] c d e f g h i j k l [SEP]"


@pytest.mark.parametrize("name", [*OURS, "bfloat16", "float16"])
def test_what_transformers_saves_is_read(name, theirs, folder):
    model = load_model(folder / f"{name}-saved")
    assert_computes_like(theirs[name], model)
    if name in TASKS:
        assert (model.task.name, model.task.labels) == (name, TASKS[name].labels)
    if name not in OURS:
        assert len(list((folder / f"{name}-saved").glob("*.safetensors"))) > 1


def test_a_model_from_the_hub_and_its_round_trip(theirs, folder):
    tiny = load_model(TINY)
    assert_computes_like(theirs["hub"], tiny)
    assert_same_model(load_model(folder / "tiny-hf"), tiny)
    assert theirs["round trip"]["prediction_logits"] == theirs["hub"]["prediction_logits"]
    assert [tuple(candidate) for candidate in fill_mask(tiny, QUESTION)[0]] == [
        (token, pytest.approx(score, abs=1e-5)) for token, score in theirs["round trip"]["guesses"]
    ]


def test_attention_and_embeddings_equal_those_of_auto_model(theirs):
    model = OURS["tanh"][0]
    assert_computes_like(theirs["auto"], model)
    found = attention(model, TEXTS[1], PAIRS[1])
    length = len(found.tokens)
    close(found.probabilities, np.array(theirs["auto"]["attentions"])[:, 1, :, :length, :length])
    expected = np.mean(theirs["auto"]["last_hidden_state"][1][:length], 0)
    close(embed(model, [f"{TEXTS[1]} ||| {PAIRS[1]}"])[0], expected)


@pytest.fixture
def release(tmp_path):
    """The original's flags for an export of ours."""
    path = exported(save_run(random_model(), tmp_path / "run"), tmp_path / "release", "checkpoint")
    return {
        "vocab_file": f"{path}/vocab.txt",
        "bert_config_file": f"{path}/bert_config.json",
        "init_checkpoint": f"{path}/bert_model.ckpt",
        "max_seq_length": 12,
    }


def test_the_originals_extract_features_gives_what_embed_does(release, tmp_path):
    lines = ["The cat sat.", "北京 café ||| the dogs ran on the mat, on and on"]
    (tmp_path / "in.txt").write_text("\n".join(lines))
    paths = {"input_file": tmp_path / "in.txt", "output_file": tmp_path / "out.jsonl"}
    run_peer("original", "-m", "bert.extract_features", layers="-1,-2", **paths, **release)
    ours = embed_stream(
        release["init_checkpoint"], lines, layers=[-1, -2], pooling="tokens", max_seq_length=12
    )
    for embedding, line in zip(ours, paths["output_file"].read_text().splitlines(), strict=True):
        features = json.loads(line)["features"]
        assert embedding.tokens == [feature["token"] for feature in features]
        close(embedding.values, [[v for layer in f["layers"] for v in layer["values"]] for f in features])


def test_the_originals_run_classifier_trains_on_an_export_and_its_result_is_read(release, tmp_path):
    (tmp_path / "train.tsv").write_text("x\t0\t\tthe cat sat\nx\t1\t\tthe dog ran\n" * 4)
    (tmp_path / "test.tsv").write_text("index\tsentence\n0\tthe cat ran\n")
    settings = {"task_name": "cola", "do_train": True, "do_predict": True, "train_batch_size": 4}
    out = tmp_path / "out"
    run_peer(
        "original", "-m", "bert.run_classifier", data_dir=tmp_path, output_dir=out, **settings, **release
    )
    model = load_model(
        out, task="classify", **{flag: release[flag] for flag in ("bert_config_file", "vocab_file")}
    )
    moved = [np.abs(model.weights[n] - w).max() for n, w in random_model().weights.items() if "bert/" in n]
    assert 0 < max(moved) < 0.01
    pooled = reference(model, "[CLS] the cat ran [SEP]").pooled
    powers = np.exp(model.weights["output_weights"] @ pooled + model.weights["output_bias"])
    close(powers / powers.sum(), np.loadtxt(out / "test_results.tsv"))


def test_a_saved_model_serves_and_trains_without_bertsmith(folder):
    model = random_model()
    source = exported(save_run(model, folder / "served-run"), folder / "served", "saved_model")
    script = ROOT / "tests/formats/in_plain_tensorflow.py"
    results = json.loads(run_peer("estimator", script, source, folder / "trained"))
    close(results["logits"][0], reference(model, "[CLS] the cafe [SEP] 北 京 [MASK] [SEP]").masked_lm_logits)
    assert results["losses"][1] < results["losses"][0] / 2
    trained = load_model(folder / "trained", bert_config_file=f"{source}/bert_config.json", vocab_file=source)
    close(reference(trained, "[CLS] the cat sat [SEP]").pooled, results["pooled"][0])
