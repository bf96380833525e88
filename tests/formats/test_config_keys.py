"""Which keys of a `config.json` are accepted, and which are written. tests/peers asks transformers."""

import json

import pytest

from bertsmith.errors import BertsmithError
from bertsmith.formats import huggingface_writer
from bertsmith.formats.loading import load_model
from bertsmith.model import ARCHITECTURES
from bertsmith.model.config_files import config_from_transformers, read_config
from tests.formats.encoders import random_encoder
from tests.formats.models import save_run


def read(kind, **changes):
    theirs = {"model_type": kind, **ARCHITECTURES[kind](99).to_transformers(), **changes}
    return config_from_transformers(theirs, source="config.json")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("is_causal", True),
        ("is_decoder", True),
        ("add_cross_attention", True),
        ("pruned_heads", {"0": [1]}),
        ("quantization_config", {"bits": 4}),
        ("use_alibi", True),
        ("use_bias", False),
        ("auto_map", {"AutoModel": "modeling.Mine"}),
    ],
)
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_key_that_may_change_the_function_is_refused_by_name(kind, key, value):
    with pytest.raises(BertsmithError, match=f"config.json.*{key}"):
        read(kind, **{key: value})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sliding_window": 3}, "sliding_window=3"),
        ({"head_dim": 32}, "head_dim=32"),
        ({"norm_bias": True}, "norm_bias=True"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "rope_scaling"),
        ({"rope_parameters": {"full_attention": {"rope_type": "linear"}}}, "rope_type=linear"),
        ({"rope_parameters": {"full_attention": {"partial_rotary_factor": 0.5}}}, "partial_rotary_factor"),
    ],
)
def test_a_modernbert_that_attends_otherwise_is_refused(changes, message):
    with pytest.raises(BertsmithError, match=message):
        read("modernbert", **changes)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_keys_without_effect_are_accepted(kind):
    harmless = {
        "_name_or_path": "someone/model",
        "finetuning_task": "sst-2",
        "gradient_checkpointing": True,
        "is_causal": False,
        "mask_token_id": 4,
        "num_beams": 1,
        "pruned_heads": {},
        "torch_dtype": "float16",
        "unknown_and_unset": None,
    }
    assert read(kind, **harmless) == ARCHITECTURES[kind](99)


def test_a_distilbert_reads_berts_keys_only_where_transformers_does():
    theirs = {"model_type": "distilbert", "n_layers": 3, "num_hidden_layers": 2, "hidden_act": "relu"}
    config = config_from_transformers(theirs, source="config.json")
    assert (config.num_hidden_layers, config.hidden_act) == (2, "gelu_erf")


@pytest.mark.parametrize(("kind", "key"), [("bert", "is_causal"), ("modernbert", "attention_bias")])
def test_our_own_config_file_cannot_ask_for_such_a_function_either(kind, key, tmp_path):
    path = tmp_path / "bert_config.json"
    path.write_text(json.dumps(ARCHITECTURES[kind](99).to_dict() | {key: True}))
    with pytest.raises(BertsmithError, match=f"{key}=True"):
        read_config(str(path))
    assert read_config(str(path), stored={key: True}) == ARCHITECTURES[kind](99)


def test_a_modernbert_has_the_keys_that_text_embeddings_inference_requires(cli, tmp_path):
    cli(
        "export",
        checkpoint=save_run(random_encoder("modernbert"), tmp_path / "run"),
        export_dir=tmp_path / "out",
    )
    required = {
        "attention_bias": False,
        "global_attn_every_n_layers": 3,
        "global_rope_theta": 160_000,
        "initializer_cutoff_factor": 2,
        "local_rope_theta": 10_000,
        "norm_bias": False,
    }
    assert required.items() <= json.loads((tmp_path / "out/config.json").read_text()).items()


def test_a_setting_that_transformers_cannot_hold_is_named(cli, tmp_path):
    run = save_run(random_encoder("distilbert", layer_norm_eps=1e-5), tmp_path / "run")
    error = cli("export", checkpoint=run, export_dir=tmp_path / "out", status=1).err
    assert "layer_norm_eps=1e-05 becomes 1e-12" in error and "disk" not in error


def test_a_config_that_reads_back_otherwise_is_not_blamed_on_the_disk(cli, run, tmp_path, monkeypatch):
    config_of = huggingface_writer._config
    monkeypatch.setattr(
        huggingface_writer, "_config", lambda model: config_of(model) | {"hidden_act": "relu"}
    )
    error = cli("export", checkpoint=run, export_dir=tmp_path / "out", format="huggingface", status=1).err
    assert "hidden_act=gelu becomes relu" in error and "fault is in how bertsmith" in error
    assert "disk" not in error and load_model(run).config.hidden_act == "gelu"
