import json
from pathlib import Path

import pytest

from bertsmith.errors import BertsmithError
from bertsmith.model.architecture import count_parameters
from bertsmith.modeling import BertConfig

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(tmp_path):
    def load(encoding="utf-8", **values):
        (tmp_path / "config.json").write_text(json.dumps({"vocab_size": 10, **values}), encoding)
        return BertConfig.from_json_file(tmp_path / "config.json")

    return load


@pytest.mark.parametrize(
    ("size", "millions"),  # As published with the models.
    [("tiny", 4.4), ("mini", 11.2), ("small", 28.8), ("medium", 41.4), ("base", 109.5), ("large", 335.1)],
)
def test_the_shipped_configs(size, millions):
    config = BertConfig.from_json_file(
        ROOT / ("bert_config.json" if size == "base" else f"configs/{size}.json")
    )
    assert config == BertConfig.of_size(size, vocab_size=30522)
    assert round(count_parameters(config) / 1e6, 1) == millions


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_other_tools_keys_are_accepted(load, caplog, encoding):
    config = load(encoding, directionality="bidi", pooler_fc_size=768, model_type="bert", pad_token_id=0)
    assert (config.vocab_size, config.directionality, caplog.text) == (10, "bidi", "")


def test_a_misspelt_key_is_named(load, caplog):
    assert load(num_hiden_layers=2).num_hidden_layers == 12
    assert '"num_hiden_layers" has no effect. Did you mean "num_hidden_layers"' in caplog.text


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"hidden_size": 100}, "100 is not a multiple of num_attention_heads 12"),
        ({"vocab_size": "10"}, "vocab_size is '10'"),
        ({"hidden_dropout_prob": 10}, "hidden_dropout_prob is 10"),
        ({"hidden_act": "swish"}, "hidden_act is 'swish'"),
    ],
)
def test_bad_values_are_refused(load, values, message):
    with pytest.raises(BertsmithError, match=f"config.json.*{message}"):
        load(**values)


def test_the_exact_gelu_is_saved_under_a_name_that_the_original_accepts():
    config = BertConfig(10, hidden_act="gelu_erf", layer_norm_eps=1e-5)
    saved = json.loads(config.to_json_string())
    assert saved["hidden_act"] == "gelu" and BertConfig.from_dict(saved) == config


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        (
            {"vocab_size": 10**9},
            "vocab_size × hidden_size is 768,000,000,000, and the limit is 2,147,483,647",
        ),
        ({"max_position_embeddings": 10**9}, "max_position_embeddings × hidden_size"),
        ({"num_hidden_layers": 10**9}, "the limit is 1,000"),
        ({"num_hidden_layers": 1000, "intermediate_size": 10**5}, "the number of parameters"),
    ],
)
def test_a_model_that_can_never_fit_is_refused(sizes, message):
    with pytest.raises(ValueError, match=message):
        BertConfig(**{"vocab_size": 100} | sizes).validate()
