"""`finetune` and `predict` from end to end, on toy tasks."""

import dataclasses
import shutil

import numpy as np
import pytest
import tensorflow as tf

from bertsmith.errors import TrainingStopped
from bertsmith.finetuning.options import FinetuneOptions
from bertsmith.finetuning.run import finetune
from bertsmith.formats.loading import load_model
from bertsmith.model.architecture import WORD_EMBEDDINGS
from bertsmith.model.task_heads import TaskInfo
from bertsmith.text.vocabulary import Vocabulary
from tests.finetuning import samples
from tests.finetuning.samples import MAKERS, read_predictions, read_results, small_model
from tests.formats.models import assert_same_weights, random_model, save_run


def test_classify(cli, flags, predict, tmp_path):
    # The start has a head of the same shape for another task, and no pooler.
    start = small_model(TaskInfo("tag", ("O", "B-X", "I-X")), without=["pooler"], **samples.NO_DROPOUT)
    asked = flags("classify", model=start, max_seq_length=32, truncation="head_tail")
    outcome = cli("finetune", **asked)
    results = read_results(tmp_path / "run")
    assert 0 < results.pop("eval_loss") < 0.3
    assert results == {
        "eval_accuracy": 1,
        "eval_macro_f1": 1,
        "eval_matthews_correlation": 1,
        "global_step": 80,
    }
    assert ["feline", "0", "5", "0"] in [line.split() for line in outcome.out.splitlines()]

    pairs = [("sat on the mat " * 20 + "dog", "."), ("北京", "ran ."), ("cat", "running " * 30)]
    predictions = predict("id,premise,hypothesis\n" + "".join(f"n,{a},{b}\n" for a, b in pairs))
    assert [(each["line"], each["id"]) for each in predictions] == [(2, "n"), (3, "n"), (4, "n")]
    assert predictions[1]["label"] == "城市"

    logits = serve(cli, tmp_path, pairs)["logits"]
    ours = [list(each["probabilities"].values()) for each in predictions]
    np.testing.assert_allclose(tf.nn.softmax(logits), ours, atol=1e-5)

    refusal = cli("finetune", status=1, **asked | {"learning_rate": 0.5}).err
    assert "holds a finished run" in refusal and "learning_rate was 0.02 and is 0.5" in refusal
    files = {"input_file": tmp_path / "new", "output_file": tmp_path / "out"}
    refusal = cli("predict", status=1, checkpoint=tmp_path / "run", plain_text=True, **files).err
    assert "has single texts, and the training file had pairs" in refusal
    assert read_predictions(tmp_path / "out") == predictions


def serve(cli, tmp_path, pairs):
    cli("export", checkpoint=tmp_path / "run", export_dir=tmp_path / "served", format="saved_model")
    served, (first, second) = tf.saved_model.load(str(tmp_path / "served")), tf.transpose(pairs)
    return served.signatures["text_pair"](text=first, text_pair=second)


def test_regress(cli, flags, predict, tmp_path):
    cli("finetune", **flags("regress"))
    results = read_results(tmp_path / "run")
    assert results["eval_pearson"] > 0.99 and results["eval_spearman"] > 0.9
    assert results["eval_mean_squared_error"] == pytest.approx(results["eval_loss"], rel=1e-3)

    pairs = [("the cat", "sat ."), ("北京", "ran .")]
    scores = [each["score"] for each in predict("text,text_pair\n" + "\n".join(map(",".join, pairs)))]
    assert scores == pytest.approx([1200.5, 3100], abs=150)
    np.testing.assert_allclose(serve(cli, tmp_path, pairs)["score"], scores, rtol=1e-5)


def test_multilabel(cli, flags, predict, tmp_path):
    cli("finetune", **flags("multilabel", threshold=0.4))
    results = read_results(tmp_path / "run")
    assert (results["eval_micro_f1"], results["eval_macro_f1"]) == (1, 1)

    pairs = [("the cat", "sat ."), ("dog", "on ."), ("北京", "ran .")]
    content = "text,text_pair\n" + "\n".join(map(",".join, pairs))
    predictions, served = predict(content), serve(cli, tmp_path, pairs)
    assert [each["labels"] for each in predictions] == [["pet", "purrs"], ["pet"], []]
    assert served["labels"].numpy().tolist() == [[b"pet", b"purrs"], [b"pet", b""], [b"", b""]]
    ours = [list(each["probabilities"].values()) for each in predictions]
    np.testing.assert_allclose(served["probabilities"], ours, atol=1e-5)
    assert predict(content, threshold=0)[2]["labels"] == ["pet", "purrs"]


def test_tag(cli, flags, predict, tmp_path):
    outcome = cli("finetune", **flags("tag", longest=12, max_seq_length=12, precision="bfloat16"))
    assert "60 sentences in" in outcome.err
    results = read_results(tmp_path / "run")
    assert (results["eval_precision"], results["eval_recall"], results["eval_f1"]) == (1, 1, 1)

    long, blank, short = predict("running on " * 20 + "北京\n\n the \tCAT\n", plain_text=True)
    assert long["tags"] == ["O"] * 40 + ["B-LOC", "I-LOC"]
    assert long["entities"] == [
        {"type": "LOC", "start": 40, "end": 42, "text": "北京", "start_char": 220, "end_char": 222}
    ]
    assert blank == {"line": 2, "text": "", "words": [], "tags": [], "entities": []}
    assert (short["words"], short["tags"]) == (["the", "CAT"], ["O", "B-PET"])
    (pet,) = short["entities"]
    assert (short["text"], pet["start_char"], pet["end_char"]) == (" the \tCAT", 6, 9)


def test_qa(cli, flags, predict, tmp_path):
    start = small_model(TaskInfo("classify", ("a", "b")))
    cli("finetune", **flags("qa", model=start, longest=10, max_seq_length=16, doc_stride=6))
    results = read_results(tmp_path / "run")
    assert (results["eval_exact_match"], results["eval_f1"]) == (1, 1)
    assert load_model(str(tmp_path / "run")).task.labels == ()

    passages = ["sat on the mat " * 9 + "CÂT ran", "the dog", "the  北京 mat"]
    predictions = predict("".join(f'{{"question": "x", "context": "{passage}"}}\n' for passage in passages))
    found = [(each["answer"], each["start"], each["end"]) for each in predictions]
    assert found == [("CÂT", 135, 138), ("", None, None), ("北京", 5, 7)]


def test_a_stopped_run_resumes_exactly_without_its_start(flags, tmp_path):
    asked = flags("classify", eval_file=None, num_train_epochs=2.5, save_checkpoints_steps=3)
    assert finetune(FinetuneOptions(**asked | {"output_dir": str(tmp_path / "whole")})) is None

    def stop(stage, done, *_):
        if stage == "training" and done > 3:
            raise TrainingStopped(done, "the test")

    with pytest.raises(TrainingStopped):
        finetune(FinetuneOptions(**asked), progress=stop)
    shutil.rmtree(tmp_path / "start")
    finetune(FinetuneOptions(**asked))
    assert_same_weights(*(load_model(str(tmp_path / name)).weights for name in ("run", "whole")))


def test_it_starts_as_pretraining_does_with_fewer_layers_or_more_tokens(flags, tmp_path):
    start = small_model(num_hidden_layers=2)
    (vocabulary := Vocabulary([*start.vocabulary.tokens, "dogs"])).save(tmp_path / "vocab.txt")
    config = dataclasses.replace(start.config, num_hidden_layers=1, vocab_size=len(vocabulary))
    (tmp_path / "config.json").write_text(config.to_json_string())
    changes = {"bert_config_file": tmp_path / "config.json", "vocab_file": tmp_path / "vocab.txt"}
    asked = flags("classify", model=start, learning_rate=0, num_train_epochs=0.1, eval_file=None, **changes)
    finetune(FinetuneOptions(**asked, head_start="random"))

    ended = load_model(tmp_path / "run")
    assert (ended.config, ended.vocabulary) == (config, vocabulary)
    words, old_words = ended.weights.pop(WORD_EMBEDDINGS), start.weights[WORD_EMBEDDINGS]
    pieces = [vocabulary.ids["dog"], vocabulary.ids["##s"]]
    np.testing.assert_array_equal(words, [*old_words, old_words[pieces].mean(0)])
    encoder = [name for name in ended.weights if name.startswith("bert/")]
    assert_same_weights(*({name: model.weights[name] for name in encoder} for model in (ended, start)))


def test_a_vocabulary_that_is_not_the_models_is_refused(cli, flags, tmp_path):
    Vocabulary(["The", *small_model().vocabulary.tokens[1:]]).save(tmp_path / "vocab.txt")
    assert "vocab" in cli("finetune", status=1, **flags("classify", vocab_file=tmp_path / "vocab.txt")).err
    assert not (tmp_path / "run").exists()


def test_long_texts_are_read_whole_by_every_command_and_by_an_export(cli, flags, predict, tmp_path):
    asked = flags("classify", model=small_model(max_position_embeddings=200), num_train_epochs=1)
    assert "no text is cut" in cli("finetune", **asked).err
    pairs = [("on " * 150 + key, ".") for key in ("cat", "dog")]
    content = "text,text_pair\n" + "\n".join(map(",".join, pairs))
    whole, cut = (
        [list(each["probabilities"].values()) for each in predict(content, **length)]
        for length in ({}, {"max_seq_length": 128})
    )
    assert whole[0] != whole[1] and cut[0] == cut[1]
    np.testing.assert_allclose(tf.nn.softmax(serve(cli, tmp_path, pairs)["logits"]), whole, atol=1e-6)


def test_a_head_follows_its_labels_into_the_order_of_their_names(flags, tmp_path):
    start = small_model(TaskInfo("classify", ("canine", "feline", "城市")))
    asked = flags("classify", model=start, learning_rate=0, num_train_epochs=0.1, eval_file=None)
    finetune(FinetuneOptions(**asked, label_names="feline,城市,canine"))
    ended = load_model(tmp_path / "run")
    assert ended.task.labels == ("feline", "城市", "canine")
    for name in ("output_weights", "output_bias"):
        np.testing.assert_array_equal(ended.weights[name], start.weights[name][[1, 2, 0]])


def test_a_rerun_reads_its_file_as_the_run_did(cli, flags, tmp_path):
    asked = flags("classify", num_train_epochs=1, eval_file="")
    (tmp_path / "train").write_text("body,note,label\ncat,x,1\ndog,x,2\nbroken\n")
    reading = {"text_column": "note", "label_names": "b,a", "skip_bad_lines": True}
    cli("finetune", **asked, **reading)
    assert "Nothing is left to train" in cli("finetune", **asked).err
    assert "Nothing is left to train" in cli("finetune", **asked, **reading).err


@pytest.mark.parametrize(
    ("task", "file", "content", "message"),
    [
        ("classify", "eval", samples.table(2, 0) + "a\tb\tbird\n", "line 4: the label 'bird' is not in the"),
        ("classify", "eval", "text,label\na,feline\n", "line 2: this file has single texts"),
        ("classify", "train", samples.table(2, 0) + "a\tb\n", "line 4: this row has 2 columns"),
        ("classify", "train", "text,label\n", "line 1: the file is empty, or has no rows"),
        ("regress", "eval", samples.scored(2, 0) + "a\tb\t3,5\n", "line 4: the score '3,5' is not a number"),
        ("regress", "train", samples.scored(2, 0) + "a\tb\tnan\n", "line 4: the score 'nan' is not a number"),
        ("multilabel", "eval", samples.listed(2, 0) + "a\tb\tpet;bird\n", "line 4: the label 'bird' is not"),
        ("multilabel", "train", '{"text": "a", "labels": [["x"]]}', "line 1: the labels is a list or"),
        ("classify", "train", '{"text": "a", "label": ["x"]}', "line 1: the label is a list. For several"),
        ("tag", "eval", "# a comment\nthe\tO\ncat\tI-PET\n", "line 3: the label 'I-PET' is not in the"),
        (
            "qa",
            "train",
            samples.questions(1, 0).replace('"text": "C', '"text": "c'),
            "line 12: the answer 'cat'",
        ),
        *((task, file, "", "line 1: the file is empty") for task in MAKERS for file in ("train", "eval")),
    ],
    ids=range(21),
)
def test_bad_data_is_named_before_training(cli, flags, tmp_path, task, file, content, message):
    asked = flags(task)
    (tmp_path / file).write_text(content)
    assert f"error: {tmp_path / file}, {message}" in cli("finetune", status=1, **asked).err
    assert not (tmp_path / "run").exists()


def test_settings_that_cannot_work_are_refused(cli, flags, tmp_path):
    def refusal(task="classify", **changes):
        return cli("finetune", status=1, **flags(task, **changes)).err

    assert "--max_seq_length is 49, but the model reads up to 48" in refusal(max_seq_length=49)
    assert "--truncation is for classify, regress, multilabel, not tag" in refusal("tag", truncation="tail")
    assert "--null_score_diff_threshold is for qa" in refusal(null_score_diff_threshold=0)
    assert "type_vocab_size 1" in refusal(model=small_model(type_vocab_size=1))
    assert "not one of finetune --task=classify" in refusal(output_dir=tmp_path / "start")
    assert "missing: No such file" in refusal(eval_file=tmp_path / "missing")


def test_predict_needs_a_fine_tuned_model_and_spares_its_input(cli, tmp_path):
    run, texts = save_run(random_model(), tmp_path / "run"), tmp_path / "texts"
    texts.write_text("text\ncat\n")
    for output, message in ((tmp_path / "out", "is not fine-tuned"), (texts, "is also an input")):
        assert message in cli("predict", status=1, checkpoint=run, input_file=texts, output_file=output).err
    assert texts.read_text() == "text\ncat\n"


def test_frozen_parts_stay_as_they_were_and_a_rerun_needs_no_settings(cli, flags, tmp_path):
    asked = flags("classify", freeze="embeddings,1", num_train_epochs=1, random_seed=3, eval_file="")
    cli("finetune", **asked)
    start, ended = (load_model(tmp_path / name).weights for name in ("start", "run"))
    same = {name for name in start.keys() & ended.keys() if np.array_equal(start[name], ended[name])}
    assert same == {name for name in ended if "/embeddings/" in name or "/layer_0/" in name}
    required = {name: asked[name] for name in ("task", "init_checkpoint", "train_file", "output_dir")}
    assert "Nothing is left to train" in cli("finetune", **required).err
