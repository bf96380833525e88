"""Heads that do not say what they are for, and variants of BERT that only look like it."""

import dataclasses
import json

import numpy as np
import pytest

from bertsmith.downstream.embed import embed
from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint
from bertsmith.formats.assets import Assets
from bertsmith.formats.loading import load_model
from bertsmith.formats.sources import open_model
from bertsmith.formats.warm_start import choose_config, fit_weights, values_from
from bertsmith.model import ARCHITECTURES, BertConfig
from bertsmith.model.architecture import WORD_EMBEDDINGS, all_shapes
from bertsmith.model.task_heads import TaskInfo
from tests.formats import foreign
from tests.formats.models import CONFIG, TASKS, assert_same_model, edit_json, random_model, save_run

LABELS = ("LABEL_0", "LABEL_1", "LABEL_2")
VARIANTS = [
    {"embedding_size": 8, "ln_type": "preln"},
    {"num_hidden_groups": 1},
    {"use_relative_position": True},
    {"model_type": "nezha"},
]


def from_a_fork(model, folder):
    (save_run(model, folder) / "bertsmith.json").unlink()
    return folder


def test_a_head_of_unknown_kind_stops_only_what_uses_it(cli, tmp_path):
    fork = from_a_fork(random_model(TASKS["tag"]), tmp_path / "fork")
    out, rows = tmp_path / "out", tmp_path / "a.tsv"
    rows.write_text("text\tlabel\nthe cat\ta\nthe dog\tb\n")
    for command, flags in {
        "export": {"export_dir": out},
        "predict": {"input_file": rows, "output_file": out},
        "evaluate": {"eval_file": rows},
    }.items():
        assert "Give --task: one of classify" in cli(command, checkpoint=fork, **flags, status=1).err
    cli("export", checkpoint=fork, export_dir=out, format="huggingface", task="tag")
    assert json.loads((out / "config.json").read_text())["architectures"] == ["BertForTokenClassification"]
    for task in ("classify", "multilabel", "tag"):
        assert load_model(fork, task=task).task == TaskInfo(task, LABELS)
    assert embed(fork, ["the cat"]).shape == (1, 16)
    flags = {"train_file": rows, "output_dir": tmp_path / "tuned", "num_train_epochs": 1}
    cli("finetune", task="classify", init_checkpoint=fork, **flags)


def test_the_weights_may_tell_the_task(tmp_path):
    tagger = from_a_fork(random_model(TASKS["tag"], without=["pooler"]), tmp_path / "tagger")
    assert load_model(tagger).task == TaskInfo("tag", LABELS)
    assert load_model(from_a_fork(random_model(TASKS["regress"]), tmp_path / "scorer")).task.name == "regress"


@pytest.mark.parametrize("class_name", ["BertForSequenceClassification", "BertForMultiLabel"])
def test_a_task_keeps_the_labels_of_a_transformers_config(class_name, tmp_path):
    folder = foreign.published(tmp_path / "model", random_model(TASKS["multilabel"]))
    edit_json(folder / "config.json", architectures=[class_name], problem_type=None)
    assert load_model(folder, task="multilabel").task == TASKS["multilabel"]


def test_a_task_that_the_model_contradicts_is_refused(run, tmp_path):
    with pytest.raises(BertsmithError, match="has no fine-tuned head"):
        load_model(run, task="tag")
    with pytest.raises(BertsmithError, match="has a head for classify"):
        load_model(save_run(random_model(TASKS["classify"]), tmp_path / "ours"), task="multilabel")


def test_another_trainers_answerer_may_say_no_answer_unless_it_learned_from_squad_1(cli, tmp_path):
    model = random_model(TaskInfo("qa", settings={"null_score_diff_threshold": None}))
    # [CLS] gets a direction of its own, which both the start and the end look for.
    model.weights[WORD_EMBEDDINGS][model.vocabulary.cls_id, 0] = 100
    for name, value in model.weights.items():
        if "/encoder/" in name or "LayerNorm" in name:
            value[:] = name.endswith("gamma")
    model.weights["cls/squad/output_weights"][:] = np.eye(16)[0]
    (tmp_path / "in.jsonl").write_text('{"question": "cat", "context": "dog"}\n')

    def answer(folder, **flags):
        cli(
            "predict",
            checkpoint=folder,
            input_file=tmp_path / "in.jsonl",
            output_file=tmp_path / "out",
            **flags,
        )
        return json.loads((tmp_path / "out").read_text())["answer"]

    assert answer(save_run(model, tmp_path / "ours")) == "dog"
    assert answer(from_a_fork(model, tmp_path / "fork")) == ""
    assert answer(tmp_path / "fork", null_score_diff_threshold="inf") == "dog"
    folder = foreign.published(tmp_path / "published", model)
    for datasets, expected in (("[squad_v2]", ""), ("[squad, squad_v2]", ""), ("[", ""), ("[squad]", "dog")):
        (folder / "README.md").write_text(f"---\ndatasets: {datasets}\n---\n")
        assert answer(folder) == expected
    cli("export", checkpoint=folder, export_dir=tmp_path / "export")
    assert answer(tmp_path / "export") == "dog"


@pytest.mark.parametrize("keys", VARIANTS)
def test_a_variants_config_is_refused_by_its_keys(keys, model, run, tmp_path):
    path = from_a_fork(model, tmp_path / "fork") / "bert_config.json"
    edit_json(path, **keys)
    message = ", ".join(f"{key}={value}" for key, value in keys.items()) + ".*bert, roberta.*modernbert"
    for use in (
        lambda: choose_config(str(path), None, None),
        lambda: open_model(str(path.parent)),
        lambda: load_model(run, bert_config_file=path),
    ):
        with pytest.raises(BertsmithError, match=message):
            use()
    # A script that builds the variant itself needs both.
    assert keys.items() <= vars(BertConfig.from_json_file(path)).items()
    assert values_from(str(path.parent), all_shapes(CONFIG, None)).keys() == model.weights.keys()


@pytest.mark.parametrize("keys", [*VARIANTS, {"model_type": "bert"}, {"model_type": "roberta"}])
def test_what_an_earlier_release_stored_with_such_keys_opens_and_resumes(keys, model, run, tmp_path):
    edit_json(run / "bert_config.json", **keys)
    (given := tmp_path / "config.json").write_text((run / "bert_config.json").read_text())
    assert_same_model(load_model(run), model)
    assert_same_model(load_model(run, bert_config_file=given), model)
    stored = Assets.load(str(run))
    assert choose_config(str(given), stored.config, None) == CONFIG
    assert not stored.changed_files(str(run))


@pytest.mark.parametrize("kind", ARCHITECTURES.values())
def test_a_transformers_config_is_read_as_its_architecture(kind, tmp_path):
    config = dataclasses.replace(kind(99), hidden_act="gelu_erf")
    foreign.write_json(tmp_path / "config.json", {"model_type": kind.MODEL_TYPE, **config.to_transformers()})
    assert choose_config(str(tmp_path / "config.json"), None, None) == config


@pytest.mark.parametrize("scope", ["layer_shared", "transformer/group_0/inner_group_0"])
def test_shared_layers_are_refused_as_such(scope, model, run):
    checkpoint.write(
        f"{run}/model.ckpt-8", {n.replace("layer_0", scope): w for n, w in model.weights.items()}
    )
    for use in (lambda: load_model(run), lambda: fit_weights(open_model(str(run)), all_shapes(CONFIG, None))):
        with pytest.raises(BertsmithError, match=r"has shared layers.*not a plain BERT.*modernbert"):
            use()
