"""The modules after an encoder, against their formulas. tests/peers has sentence-transformers itself."""

import functools
import json

import numpy as np
import pytest
import safetensors.numpy

from bertsmith.downstream.embed import embed
from bertsmith.errors import BertsmithError
from bertsmith.formats.loading import load_model
from tests.formats import foreign
from tests.formats.foreign import NORMALIZE, add_modules, dense, layer_norm
from tests.formats.models import edit_json, reference

close = functools.partial(np.testing.assert_allclose, atol=1e-4)
TEXT = ["The cat sat"]


@pytest.fixture
def folder(tmp_path):
    return foreign.published(tmp_path / "model")


def hidden(model, prompt=""):
    return reference(model, f"[CLS] {prompt} the cat sat [SEP]").layers[-1]


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_every_pooling_in_the_order_of_its_names(folder, model):
    x = hidden(model)
    expected = {
        "lasttoken": x[-1],
        "weightedmean": np.average(x, 0, [1, 2, 3, 4, 5]),
        "mean_sqrt_len_tokens": x.sum(0) / 5**0.5,
        "cls": x[0],
        "mean": x.mean(0),
        "max": x.max(0),
    }
    add_modules(folder, {"pooling_mode": list(expected)})
    close(embed(folder, [*TEXT, "a longer text"])[0], np.concatenate(list(expected.values())))


def test_steps_apply_in_their_order_and_flags_win(folder, model):
    add_modules(folder, {}, NORMALIZE, dense(16, 8), layer_norm(8), NORMALIZE, truncate_dim=5)
    w = {k: v for f in folder.glob("?_*/*.safetensors") for k, v in safetensors.numpy.load_file(f).items()}
    x = np.tanh(w["linear.weight"] @ unit(hidden(model).mean(0)) + w["linear.bias"])
    x = (x - x.mean()) / np.sqrt(x.var() + 1e-5) * w["norm.weight"] + w["norm.bias"]
    close(embed(folder, TEXT)[0], unit(x)[:5])
    close(embed(folder, TEXT, normalize=True)[0], unit(x[:5]))
    close(embed(folder, TEXT, normalize=False)[0], x[:5])
    close(embed(folder, TEXT, pooling="tokens")[0], hidden(model))
    close(embed(load_model(folder, sentence_modules=False), TEXT)[0], hidden(model).mean(0))
    with pytest.raises(BertsmithError, match=r"do not fit.*--sentence_modules=false"):
        embed(folder, TEXT, layers="all")


@pytest.mark.parametrize(("included", "start"), [(True, 0), (False, 2)])
def test_prompts(included, start, cli, folder, model, tmp_path):
    prompts = {"query": "q ", "passage": "p "}
    add_modules(folder, {"include_prompt": included}, prompts=prompts, default_prompt_name="query")
    close(embed(folder, TEXT)[0], hidden(model, "q")[start:].mean(0))
    close(embed(folder, TEXT, prompt="")[0], hidden(model).mean(0))
    (tmp_path / "in.txt").write_text(TEXT[0])
    flags = {"checkpoint": folder, "input_file": tmp_path / "in.txt", "output_file": tmp_path / "out.npy"}
    cli("embed", **flags, prompt="passage")
    close(np.load(tmp_path / "out.npy")[0], hidden(model, "p")[start:].mean(0))
    assert "prompts are: query, passage" in cli("embed", **flags, prompt="other", status=1).err


def test_lower_casing_with_a_json_tokenizer(tmp_path):
    folder = add_modules(foreign.with_byte_level_bpe(tmp_path / "model"), {}, encoder={"do_lower_case": True})
    close(*embed(folder, ["The CAT", "the cat"]))


def test_an_export_keeps_the_modules_or_says_that_it_cannot(cli, folder, tmp_path):
    add_modules(folder, {"pooling_mode": "cls"}, dense(16, 8), NORMALIZE, encoder={"max_seq_length": None})
    edit_json(folder / "tokenizer_config.json", model_max_length=4)
    export = functools.partial(cli, "export", checkpoint=folder, export_dir=tmp_path / "out")
    for _ in range(2):  # The second replaces the first.
        export()
        close(embed(tmp_path / "out", TEXT), embed(folder, TEXT))
    for format in ("checkpoint", "saved_model"):
        assert "--sentence_modules=false" in export(format=format, status=1).err
    export(export_dir=tmp_path / "alone", sentence_modules=False)
    assert (tmp_path / "alone/bert_model.ckpt.index").exists()
    edit_json(tmp_path / "out/1_Pooling/config.json", pooling_mode="max")
    assert "has been edited" in export(status=1).err


def edit_module(folder, **changes):
    listed = json.loads((folder / "modules.json").read_text())
    foreign.write_json(folder / "modules.json", [*listed[:-1], listed[-1] | changes])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: edit_module(f, type="sentence_transformers.models.CNN"), "Transformer, Pooling, CNN"),
        (lambda f: edit_module(f, type="mine.Dense"), "mine.Dense"),
        (lambda f: edit_module(f, path="../2_Dense"), "a folder beside"),
        (lambda f: (f / "2_Dense/model.safetensors").rename(f / "2_Dense/pytorch_model.bin"), "pickle"),
        (lambda f: edit_json(f / "2_Dense/config.json", activation_function="torch.nn.Mish"), "Mish"),
        (lambda f: edit_json(f / "2_Dense/config.json", use_residual=True), "use_residual"),
        (lambda f: edit_json(f / "1_Pooling/config.json", pooling_mode="median"), "no median pooling"),
        (lambda f: edit_json(f / "1_Pooling/config.json", pooling_mode=["cls", "max"]), "wrong shapes"),
        (lambda f: (f / "1_Pooling/config.json").unlink(), "is missing"),
        (lambda f: (f / "modules.json").write_text("[3]"), "TypeError"),
    ],
)
def test_modules_that_cannot_be_applied_stop_only_the_commands_that_need_them(change, message, cli, folder):
    change(add_modules(folder, {}, dense(16, 8)))
    with pytest.raises(BertsmithError, match=f"{message}.*--sentence_modules=false"):
        embed(folder, TEXT)
    assert message in cli("export", checkpoint=folder, export_dir=folder.parent / "out", status=1).err
    assert load_model(folder).has("masked-LM head")
