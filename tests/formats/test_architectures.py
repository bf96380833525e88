"""The commands on RoBERTa, DistilBERT and ModernBERT. tests/peers compares them with transformers."""

import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from bertsmith.downstream.attention import attention
from bertsmith.downstream.embed import embed
from bertsmith.downstream.fill_mask import fill_mask
from bertsmith.execution.weights import discover, using_weights
from bertsmith.formats import checkpoint
from bertsmith.formats.history import read_history
from bertsmith.formats.loading import Model, load_model
from bertsmith.formats.sources import find_vocabulary
from bertsmith.model import ARCHITECTURES
from bertsmith.model.architecture import WORD_EMBEDDINGS, all_shapes
from bertsmith.model.networks import NETWORKS, network_for
from bertsmith.records.sets import open_records
from tests.data.support import FIXTURES, read, unmasked, write_vocabulary
from tests.estimator.test_devices import two_logical_cpus
from tests.finetuning import samples
from tests.formats.models import TASKS, VOCABULARY, assert_same_weights, random_model, save_run
from tests.pretraining import support

CORPUS = FIXTURES / "corpus.txt"
SIZES = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24, "max_position_embeddings": 64}
KINDS = {"roberta": {}, "distilbert": {}, "modernbert": {"num_hidden_layers": 3, "local_attention": 4}}


@pytest.fixture(scope="module")
def tokenizer_file(tmp_path_factory):
    learner = tokenizers.ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    learner.train([str(CORPUS)], vocab_size=400, special_tokens=specials, show_progress=False)
    learner.post_processor = tokenizers.processors.RobertaProcessing(
        ("</s>", 2), ("<s>", 0), add_prefix_space=False
    )
    learner.save(str(path := tmp_path_factory.mktemp("bpe") / "tokenizer.json"))
    return path


@pytest.fixture(scope="module")
def model_of(tokenizer_file):
    def make(kind):
        vocabulary, casing = find_vocabulary(str(tokenizer_file))
        if kind == "distilbert":
            vocabulary, casing = VOCABULARY, random_model().casing
        config = ARCHITECTURES[kind](len(vocabulary), **SIZES | {"num_hidden_layers": 1} | KINDS[kind])
        rng = np.random.default_rng(0)
        weights = {
            name: rng.normal(name.endswith("gamma"), 0.1, shape).astype(np.float32)
            for name, shape in all_shapes(config, None).items()
            if "pooler" not in name
        }
        return Model(kind, config, vocabulary, casing, None, {}, weights)

    return make


def test_every_architecture_has_a_forward_pass():
    assert NETWORKS.keys() == ARCHITECTURES.keys()


def test_reading_a_config_does_not_import_tensorflow():
    program = "import sys, bertsmith.model.config_files; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("task", [None, TASKS["classify"], TASKS["qa"]])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_the_forward_pass_asks_for_the_weights_that_are_listed(kind, task):
    config = ARCHITECTURES[kind](9, num_hidden_layers=2, **SIZES)

    def build():
        network = network_for(config)
        inputs = dict.fromkeys(("input_ids", "input_mask", "segment_ids"), tf.ones([1, 5], tf.int32))
        encoded = network.encode(inputs)
        if task:
            network.task_logits(encoded, task)
        else:
            network.masked_lm_logits(encoded.layers[-1], encoded.embedding_table)

    asked, listed = {name: weight.shape for name, weight in discover(build).items()}, all_shapes(config, task)
    assert asked.items() <= listed.items()
    assert all("pooler" in name or "seq_relationship" in name for name in listed.keys() - asked)


def test_local_attention_in_blocks_is_that_of_a_band_in_the_whole_square(model_of):
    model = model_of("modernbert")
    model = dataclasses.replace(model, config=dataclasses.replace(model.config, num_hidden_layers=2))
    weights = model.variables()

    @tf.function(input_signature=[tf.TensorSpec([2, None], tf.int32)] * 2)
    def both_ways(ids, examples):
        inputs, everywhere = {"input_ids": ids, "input_mask": examples}, tf.range(tf.shape(ids)[1]) + 0 * ids
        with using_weights(weights):
            return [
                network_for(model.config).encode(inputs, output_positions=at).layers[-1]
                for at in (None, everywhere)
            ]

    @settings(max_examples=20)
    @given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
    def check(lengths):
        examples = np.stack([np.repeat(np.arange(len(lengths)) + 1, lengths), np.ones(sum(lengths))]).astype(
            np.int32
        )
        ids = np.random.default_rng(0).integers(300, size=examples.shape, dtype=np.int32)
        np.testing.assert_allclose(*both_ways(ids, examples), atol=1e-5)

    check()


def test_records_hold_each_document_as_running_text_with_no_literal_special_token(
    cli, tokenizer_file, tmp_path
):
    documents = [["The ferry leaves.", "  It is <mask> late </s> today. "], ["The bell rang."]]
    (tmp_path / "text").write_text("\n \n".join("\n".join(lines) for lines in documents))
    flags = {
        "input_file": tmp_path / "text",
        "vocab_file": tokenizer_file,
        "output_file": tmp_path / "records",
    }
    assert "no next-sentence task" in cli("create-data", dupe_factor=1, short_seq_prob=0, **flags).err
    backend, stored = open_records(str(tmp_path / "records")).vocabulary.backend, read(tmp_path / "records")
    rows = [
        ids[: mask.sum()].tolist() for ids, mask in zip(unmasked(stored), stored["input_mask"], strict=True)
    ]
    assert sorted(backend.decode(row[1:-1]) for row in rows) == [
        "The bell rang.",
        "The ferry leaves. It is <mask> late </s> today.",
    ]
    assert {(row[0], row[-1], min(row[1:-1]) > 4) for row in rows} == {(0, 2, True)}
    assert "does not frame pairs" in cli("create-data", next_sentence_prediction=True, status=1, **flags).err
    assert "cannot change the tokenizer" in cli("create-data", do_lower_case=True, status=1, **flags).err


def test_the_records_do_not_depend_on_where_a_file_is_cut(cli, tokenizer_file, tmp_path):
    text = CORPUS.read_text().strip() + "\n\n"
    copies = 1_200_000 // len(text)  # Two tasks share a file of this size.
    (tmp_path / "whole").write_text(text * 2 * (copies // 2))
    (tmp_path / "half").write_text(text * (copies // 2))
    shutil.copy(tmp_path / "half", tmp_path / "other")
    for name, inputs in (("one", tmp_path / "whole"), ("two", f"{tmp_path}/half,{tmp_path}/other")):
        flags = {"dupe_factor": 1, "num_workers": 1, "do_whole_word_mask": True}
        cli("create-data", input_file=inputs, vocab_file=tokenizer_file, output_file=tmp_path / name, **flags)
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()


def test_a_word_begins_at_a_space_or_at_punctuation(tokenizer_file):
    vocabulary, _ = find_vocabulary(str(tokenizer_file))
    starts = {token: vocabulary.word_starts[vocabulary.ids[token]] for token in ("Ġthe", "e", ".", "©")}
    assert starts == {"Ġthe": True, "e": False, ".": True, "©": False}  # The last is a byte of é.


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_pretraining_resumes_exactly_and_exports_what_every_command_takes(cli, model_of, tmp_path, kind):
    start, run = save_run(model_of(kind), tmp_path / "start"), tmp_path / "run"
    flags = {"max_seq_length": 32, "short_seq_prob": 0.5, "do_whole_word_mask": True}
    cli("create-data", input_file=CORPUS, vocab_file=start, output_file=tmp_path / "records", **flags)
    assert "no pairs" in cli("inspect", tmp_path / "records").out
    flags = {"input_file": tmp_path / "records", "init_checkpoint": start, "learning_rate": 0.01, "freeze": 1}
    flags |= {"num_train_steps": 4, "save_checkpoints_steps": 2, "dropout_prob": 0.1, "train_batch_size": 4}
    flags |= {"output_dir": run, "recompute_activations": True, "gradient_accumulation_steps": 2}
    error = cli("pretrain", export_dir=tmp_path / "out", export_format="checkpoint", status=1, **flags).err
    assert f"cannot hold a {kind}" in error and not run.exists()
    with support.without_xla():
        assert "warning" not in cli("pretrain", **flags).err
        ended = load_model(run)
        checkpoint.keep_only(str(run), [2])
        cli("pretrain", export_dir=tmp_path / "out", **flags)
    model = load_model(tmp_path / "out")
    assert_same_weights(model.weights, ended.weights)
    assert model.config == ended.config and model.vocabulary == ended.vocabulary
    same = {
        name for name, value in model_of(kind).weights.items() if np.array_equal(value, model.weights[name])
    }
    assert same == {name for name in model.weights if "/layer_0/" in name}

    (guesses,) = fill_mask(model, "The ferry [MASK].", top_k=len(model.vocabulary))
    assert sum(guess.probability for guess in guesses) == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(attention(model, "The ferry leaves.").probabilities.sum(-1), 1, atol=1e-5)
    texts = ["a", "The ferry leaves at seven."]
    np.testing.assert_allclose(embed(model, texts)[0], embed(model, texts[:1])[0], atol=1e-5)
    cli("score", checkpoint=tmp_path / "out", input_file=CORPUS, output_file=tmp_path / "scores")
    assert json.loads((tmp_path / "scores").read_text().splitlines()[0])["pseudo_log_likelihood"] < 0


@pytest.mark.slow
@support.without_xla()
@pytest.mark.parametrize(
    ("kind", "task", "metric"),
    [
        ("roberta", "classify", "eval_accuracy"),
        ("roberta", "qa", "eval_exact_match"),
        ("distilbert", "regress", "eval_pearson"),
        ("modernbert", "multilabel", "eval_micro_f1"),
        ("modernbert", "tag", "eval_f1"),
    ],
)
def test_fine_tuning_learns_and_its_export_scores_the_same(cli, model_of, tmp_path, kind, task, metric):
    (tmp_path / "train").write_text(samples.MAKERS[task](96, seed=1))
    (tmp_path / "eval").write_text(samples.MAKERS[task](13, seed=2))
    flags = {"init_checkpoint": save_run(model_of(kind), tmp_path / "start"), "learning_rate": 0.01}
    flags |= {"train_file": tmp_path / "train", "train_batch_size": 16, "output_dir": tmp_path / "run"}
    assert "warning" not in cli("finetune", task=task, **flags).err
    cli("export", checkpoint=tmp_path / "run", export_dir=tmp_path / "out")
    cli(
        "evaluate",
        checkpoint=tmp_path / "out",
        eval_file=tmp_path / "eval",
        output_file=tmp_path / "eval_results.txt",
    )
    assert samples.read_results(tmp_path)[metric] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["roberta", "modernbert"])
def test_two_devices_give_the_weights_of_one(cli, model_of, tmp_path, kind):
    start = save_run(model_of(kind), tmp_path / "start")
    cli(
        "create-data",
        input_file=CORPUS,
        vocab_file=start,
        output_file=tmp_path / "records",
        max_seq_length=32,
    )
    flags = {"input_file": tmp_path / "records", "init_checkpoint": start, "learning_rate": 1e-3}
    flags |= {"num_train_steps": 3, "train_batch_size": 4}
    two = support.start_pretraining(
        tmp_path / "log", flags | {"output_dir": tmp_path / "two"}, prepare=two_logical_cpus
    )
    with support.without_xla():
        cli("pretrain", output_dir=tmp_path / "one", **flags)
    assert support.exit_status(two) == 0 and "Training on 2 CPUs" in (tmp_path / "log").read_text()
    support.assert_same_weights(*(support.weights(tmp_path / name) for name in ("one", "two")), 1e-5)


@support.without_xla()
@pytest.mark.parametrize("to_bpe", [False, True])
def test_a_vocabulary_transfers_between_kinds_of_tokenizer(cli, model_of, tokenizer_file, tmp_path, to_bpe):
    old = model_of("distilbert" if to_bpe else "roberta")
    vocab_file = tokenizer_file if to_bpe else FIXTURES / "vocab.txt"
    cli(
        "create-data",
        input_file=CORPUS,
        vocab_file=vocab_file,
        output_file=tmp_path / "records",
        max_seq_length=32,
    )
    flags = {"input_file": tmp_path / "records", "init_checkpoint": save_run(old, tmp_path / "start")}
    cli(
        "pretrain",
        transfer_vocabulary=True,
        learning_rate=0,
        num_train_steps=1,
        output_dir=tmp_path / "run",
        **flags,
    )

    def rows(model, text):
        return model.weights[WORD_EMBEDDINGS][[model.vocabulary.mask_id, *model.tokenizer.encode(text)]]

    new = load_model(tmp_path / "run")
    np.testing.assert_array_equal(rows(new, " the."), rows(old, " the."))
    words = (f" {word}" for word in CORPUS.read_text().split() if word.isalpha() and word.islower())
    word = next(word for word in words if len(rows(new, word)) == 2 < len(rows(old, word)))
    np.testing.assert_allclose(rows(new, word)[1], rows(old, word)[1:].mean(0), atol=1e-6)


@pytest.mark.slow
def test_a_new_modernbert_learns_to_read_context_with_default_flags(cli, tmp_path):
    """Each word follows from its neighbours. A model that ignores them has a loss near log(40), or 3.7."""
    starts = np.random.default_rng(0).integers(40, size=1500)
    (tmp_path / "text").write_text(
        "\n\n".join(" ".join(f"w{(start + at) % 40}" for at in range(14)) for start in starts)
    )
    cli(
        "vocab",
        input_file=tmp_path / "text",
        architecture="modernbert",
        model_size="tiny",
        output_dir=tmp_path / "vocab",
    )
    write_vocabulary(tmp_path / "vocab/vocab.txt", (f"w{number}" for number in range(40)))
    flags = {"vocab_file": tmp_path / "vocab", "max_seq_length": 32, "dupe_factor": 1}
    cli("create-data", input_file=tmp_path / "text", output_file=tmp_path / "records", **flags)
    flags = {"input_file": tmp_path / "records", "bert_config_file": tmp_path / "vocab/bert_config.json"}
    cli("pretrain", output_dir=tmp_path / "run", save_summary_steps=20, **flags)
    assert load_model(tmp_path / "run").config.MODEL_TYPE == "modernbert"
    assert read_history(str(tmp_path / "run"))[-1]["masked_lm_loss"] < 1
