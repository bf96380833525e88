"""Finding a checkpoint by any of its names, and checking it against the files that describe it."""

import json
import pickle
import shutil

import numpy as np
import pytest

from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint
from bertsmith.formats.loading import WrongTask, load_model
from bertsmith.formats.sources import find_vocabulary
from bertsmith.model import architecture
from bertsmith.text.casing import Casing, guess_casing
from bertsmith.text.vocabulary import Vocabulary
from tests.formats.models import VOCABULARY, assert_same_model, edit_json, random_model, save_run


@pytest.mark.parametrize(
    "name",
    [
        "",
        "model.ckpt-7",
        "model.ckpt-7.index",
        "model.ckpt-7.data-00000-of-00001",
        "model.ckpt-7.meta",
        "bert_config.json",
    ],
)
def test_every_name_of_a_checkpoint(name, model, run):
    assert_same_model(load_model(f"{run}/{name}"), model)
    if name != "bert_config.json":
        assert find_vocabulary(f"{run}/{name}") == (VOCABULARY, Casing())


def test_relative_and_home_paths(model, run, monkeypatch):
    monkeypatch.chdir(run)
    monkeypatch.setenv("HOME", str(run.parent))
    for name in (".", "model.ckpt-7", "~/run", run):
        assert_same_model(load_model(name), model)


def test_a_run_stands_for_its_newest_checkpoint_and_best_shares_its_files(model, run):
    save_run(model, run, step=10)
    save_run(model, run / "best", step=5, bare=True)
    assert load_model(run).name == f"{run}/model.ckpt-10"
    best = load_model(run / "best")
    assert best.name == f"{run}/best/model.ckpt-5"
    assert_same_model(best, model)


def test_a_bare_checkpoint_takes_flags(model, run, tmp_path, caplog):
    bare = save_run(model, tmp_path / "bare", bare=True)
    with pytest.raises(BertsmithError, match="Give --bert_config_file and --vocab_file"):
        load_model(bare)
    (run / "bertsmith.json").unlink()
    flags = {"bert_config_file": run / "bert_config.json", "vocab_file": run / "vocab.txt"}
    caplog.set_level("INFO", "bertsmith")
    assert_same_model(load_model(bare, **flags), model)
    assert "Its vocabulary shows do_lower_case=True" in caplog.text
    caplog.clear()
    assert load_model(bare, **flags, do_lower_case=False, strip_accents=True).casing == Casing(False, True)
    assert not caplog.text


def test_flags_that_contradict_the_model_are_followed_with_a_warning(run, tmp_path, caplog):
    (other := Vocabulary(reversed(VOCABULARY.tokens))).save(tmp_path / "other.txt")
    loaded = load_model(run, do_lower_case=False, vocab_file=tmp_path / "other.txt")
    assert (loaded.casing, loaded.vocabulary) == (Casing(False), other)
    assert "expects do_lower_case=True" in caplog.text
    assert "comes with another vocabulary" in caplog.text


def test_casing_is_guessed_from_words_and_not_from_special_tokens():
    assert guess_casing(Vocabulary([*VOCABULARY.tokens, "<S>", "ℝ"])).do_lower_case
    assert not guess_casing(Vocabulary([*VOCABULARY.tokens, *"ABCDEFGHIJKL"])).do_lower_case


def test_a_config_as_google_released_it_and_windows_saved_it(model, run, caplog):
    path = run / "bert_config.json"
    edit_json(path, directionality="bidi", pooler_fc_size=768, pooler_type="first_token_transform")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    assert_same_model(load_model(run), model)
    assert not caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"intermediate_size": 32}, r"kernel has shape \[16, 24\] in .* and \[16, 32\] by the config"),
        ({"num_hidden_layers": 1}, "has 2 layers, the config 1"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1,000,000,000, and the limit is 1,000"),
        ({"vocab_size": 50}, "73 tokens, but .* vocab_size 50"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(changes, message, run):
    edit_json(run / "bert_config.json", **changes)
    with pytest.raises(BertsmithError, match=message):
        load_model(run)


def test_a_far_smaller_vocabulary_is_suspect(tmp_path, caplog):
    load_model(save_run(random_model(vocab_size=128), tmp_path / "rounded"))
    assert not caplog.text
    load_model(save_run(random_model(vocab_size=300), tmp_path / "far"))
    assert "only 73 tokens" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda w: w | {architecture.MASKED_LM_BIAS: w[architecture.MASKED_LM_BIAS] * np.nan},
            "output_bias .* NaN",
        ),
        (lambda w: {"conv/kernel": np.zeros(2)}, "no weight named bert/encoder/.*conv/kernel"),
        (
            lambda w: {n: v for n, v in w.items() if n != architecture.WORD_EMBEDDINGS},
            "lacks .*word_embeddings",
        ),
    ],
)
def test_unusable_weights_are_refused(change, message, model, run):
    checkpoint.write(f"{run}/model.ckpt-8", change(model.weights))
    with pytest.raises(BertsmithError, match=message):
        load_model(run)


def test_a_task_that_does_not_fit_has_its_own_error(run):
    with pytest.raises(WrongTask, match=r"has no fine-tuned head\. Leave it out\.$") as caught:
        load_model(run, task="tag")
    assert caught.value.problem == f"--task is tag, but {run}/model.ckpt-7 has no fine-tuned head."
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "Upgrade bertsmith"),
        ({"casing": {"do_lower_case": "false"}}, "without quotes"),
        ({"casing": [True]}, "is damaged"),
        ({"task": {"name": "sing", "labels": [], "settings": {}}}, "no task sing"),
    ],
)
def test_notes_that_cannot_be_trusted_are_refused(changes, message, run):
    edit_json(run / "bertsmith.json", **changes)
    with pytest.raises(BertsmithError, match=f"bertsmith.json.*{message}"):
        load_model(run)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("runn", "no file or folder runn. Did you mean run?"),
        ("run/model.ckpt-8", "Did you mean run/model.ckpt-7?"),
        ("/no/such/folder", "no file or folder /no/such/folder. Check the path."),
        ("empty", "empty holds no model"),
        ("several", "Give one: several/a.ckpt, several/b.ckpt."),
        ("several/c.ckpt", "several/c.ckpt.index is missing"),
        ("run/vocab.txt", "run/vocab.txt is not a model"),
    ],
)
def test_what_is_not_a_model_is_named(name, message, cli, run, monkeypatch):
    monkeypatch.chdir(run.parent)
    for folder in ("empty", "several"):
        (run.parent / folder).mkdir()
    for file in ("a.ckpt.index", "b.ckpt.index", "c.ckpt.data-00000-of-00001"):
        shutil.copy(run / "model.ckpt-7.index", f"several/{file}")
    assert message in cli("export", checkpoint=name, export_dir="out", status=1).err
    assert not (run.parent / "out").exists()
