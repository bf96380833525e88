import dataclasses
import functools
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from bertsmith import ExportOptions, export
from bertsmith.errors import BertsmithError
from bertsmith.formats import saved_model
from bertsmith.formats.loading import load_model
from bertsmith.formats.saved_model_inputs import PAIR_SIGNATURE, Preprocessor
from bertsmith.model.task_heads import TaskInfo
from tests.formats.models import TASKS, VOCABULARY, assert_same_model, random_model, reference, save_run

close = functools.partial(np.testing.assert_allclose, atol=1e-4)


def export_and_load(model, folder):
    run, out = str(save_run(model, folder / "run")), str(folder / "out")
    export(ExportOptions(checkpoint=run, export_dir=out, format="saved_model"))
    return out, tf.saved_model.load(out)


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    return export_and_load(model, tmp_path_factory.mktemp("saved"))


def tokens_of(outputs):
    rows = zip(outputs["input_ids"].numpy(), outputs["input_mask"].numpy(), strict=True)
    return [" ".join(VOCABULARY.tokens[i] for i in ids[mask == 1]) for ids, mask in rows]


def test_it_reads_back_and_may_be_replaced(cli, model, exported, tmp_path):
    assert_same_model(load_model(exported[0]), model)
    shutil.copytree(exported[0], tmp_path / "copy")
    cli("export", checkpoint=exported[0], export_dir=tmp_path / "copy")
    assert_same_model(load_model(tmp_path / "copy"), model)


@pytest.mark.parametrize(
    ("signature", "texts", "expected"),
    [
        (
            "text",
            {"text": ["The CAFÉ [MASK].", "", "[MASK]北京 [SEP]"]},
            [
                "[CLS] the cafe [MASK] . [SEP]",
                "[CLS] [SEP]",
                "[CLS] [MASK] 北 京 [UNK] s ##e ##p [UNK] [SEP]",
            ],
        ),
        (
            "text_pair",
            {"text": ["the cat", ""], "text_pair": ["sat on [MASK]", "dogs"]},
            ["[CLS] the cat [SEP] sat on [MASK] [SEP]", "[CLS] [SEP] dog ##s [SEP]"],
        ),
    ],
)
def test_signatures_compute_bert(signature, texts, expected, model, exported):
    signatures = exported[1].signatures
    texts = {name: tf.constant(values) for name, values in texts.items()}
    outputs = signatures[signature](**texts)
    assert tokens_of(outputs) == expected
    for row, tokens in enumerate(expected):
        truth, length = reference(model, tokens), len(tokens.split())
        close(outputs["sequence_output"][row, :length], truth.layers[-1])
        close(outputs["pooled_output"][row], truth.pooled)
        close(outputs["masked_lm_logits"][row, :length], truth.masked_lm_logits)
    ids = {name: outputs[name] for name in ("input_ids", "input_mask", "segment_ids")}
    close(signatures["serving_default"](**ids)["masked_lm_logits"], outputs["masked_lm_logits"])
    for lean in (signatures["encode"](**ids), signatures[f"encode_{signature}"](**texts)):
        assert "masked_lm_logits" not in lean
        close(lean["next_sentence_logits"], outputs["next_sentence_logits"])


def test_an_empty_batch_and_bad_bytes(exported):
    encode = exported[1].signatures["encode_text"]
    assert encode(text=tf.constant([], tf.string))["pooled_output"].shape == (0, 16)
    assert tokens_of(encode(text=tf.constant([b"cat \xff"]))) == ["[CLS] cat [SEP]"]


def test_training_has_dropout_and_a_gradient_for_every_weight(model, exported):
    bert = exported[1]
    inputs = bert.preprocess(tf.constant(["the cat"]), tf.constant(["sat"]))
    with tf.GradientTape() as tape:
        outputs = bert(**inputs, training=True)
        logits = bert.masked_lm_logits(outputs["sequence_output"])
        loss = tf.reduce_sum(logits**2) + tf.reduce_sum(outputs["next_sentence_logits"] ** 2)
    gradients = tape.gradient(loss, bert.trainable_variables)
    assert len(gradients) == len(model.weights)
    assert all(gradient is not None for gradient in gradients)
    assert not np.allclose(outputs["sequence_output"], bert(**inputs)["sequence_output"])


def test_a_classifier_names_its_labels_and_cuts_text_as_in_training(tmp_path):
    model = random_model(TASKS["classify"])
    folder, served = export_and_load(model, tmp_path)
    outputs = served.signatures["text"](text=tf.constant(["the dog ran", " ".join("abcdefghijkl")]))
    assert tokens_of(outputs) == ["[CLS] the dog ran [SEP]", "[CLS] c d e f g h i j k l [SEP]"]
    pooled = np.array([reference(model, tokens).pooled for tokens in tokens_of(outputs)])
    logits = pooled @ model.weights["output_weights"].T + model.weights["output_bias"]
    close(outputs["logits"], logits)
    assert [label.decode() for label in outputs["label"].numpy()] == [
        model.task.labels[index] for index in logits.argmax(-1)
    ]
    assert_same_model(load_model(folder), model)


@functools.cache
def framing(truncation):
    task = TaskInfo("classify", ("a", "b"), {"max_seq_length": 12, "truncation": truncation})
    return tf.function(Preprocessor(random_model(task)).frame, PAIR_SIGNATURE)


LETTERS = st.lists(st.sampled_from("abcdefgh"), max_size=14)


@pytest.mark.parametrize("truncation", ["head", "tail", "head_tail"])
@given(pairs=st.lists(st.tuples(LETTERS, LETTERS), min_size=1, max_size=3))
def test_the_longer_text_of_a_pair_loses_tokens_first(truncation, pairs):
    expected = []
    for pair in pairs:
        kept = [len(text) for text in pair]
        while sum(kept) > 9:
            kept[kept[0] <= kept[1]] -= 1
        tokens = ["[CLS]"]
        for text, count in zip(pair, kept, strict=True):
            head = {"head": count, "tail": 0, "head_tail": count // 4}[truncation]
            tokens += [*text[:head], *text[len(text) - count + head :], "[SEP]"]
        expected.append(" ".join(tokens))
    texts = (tf.constant([" ".join(text) for text in column]) for column in zip(*pairs, strict=True))
    assert tokens_of(framing(truncation)(*texts)) == expected


def test_the_check_after_writing_notices_other_outputs(model, exported, monkeypatch):
    monkeypatch.setattr(tf.saved_model, "load", lambda folder: exported[1])
    other = dataclasses.replace(model, config=dataclasses.replace(model.config, num_attention_heads=4))
    assert saved_model.computes_like(exported[0], model)
    assert not saved_model.computes_like(exported[0], other)


def test_a_saved_model_from_elsewhere_is_refused(model, tmp_path):
    tf.saved_model.save(tf.train.Checkpoint(kernel=tf.Variable(1.0)), str(tmp_path))
    model.assets.save(str(tmp_path))
    with pytest.raises(BertsmithError, match="a SavedModel that bertsmith did not write"):
        load_model(tmp_path)
