"""Published encoders beside transformers: ids, logits, and weights after a round trip."""

import json

import numpy as np
import pytest

import bertsmith
from bertsmith.execution.weights import using_weights
from bertsmith.formats.loading import load_model
from bertsmith.model.networks import network_for
from tests.data.support import FIXTURES
from tests.long.corpus import real_lines
from tests.peers.environments import run_peer
from tests.peers.test_architectures import in_transformers, inputs_of

MODELS = (
    "answerdotai/ModernBERT-base",
    "distilbert/distilroberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
)
# Not one sentence many times: on that, transformers' own two kinds of attention differ by 5e-3 in ModernBERT.
TEXTS = ["The ferry leaves at seven. Café 北京!", " ".join((FIXTURES / "corpus.txt").read_text().split())]
THEIR_IDS = """
import json, sys, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
print(json.dumps(tokenizer(json.load(open(sys.argv[2])), add_special_tokens=False)["input_ids"]))
"""
TOP = 3000  # Of the vocabulary's logits.


@pytest.mark.parametrize("name", MODELS)
def test_a_published_encoder(name, tmp_path):
    model, lines = load_model(name), real_lines()
    (tmp_path / "lines.json").write_text(json.dumps(lines))
    expected = json.loads(run_peer("transformers", "-c", THEIR_IDS, name, tmp_path / "lines.json"))
    ids, lengths = model.tokenizer.encode_lines(lines)
    assert [each.tolist() for each in np.split(ids, np.cumsum(lengths)[:-1])] == expected

    bertsmith.export(
        bertsmith.ExportOptions(checkpoint=name, export_dir=tmp_path / "copy", format="huggingface")
    )
    copy = load_model(tmp_path / "copy")
    kept = {weight: value for weight, value in model.weights.items() if "pooler" not in weight}
    np.testing.assert_equal(copy.weights, kept)

    job = {"head": "MaskedLM", "texts": TEXTS, "top": TOP}
    theirs = in_transformers(
        tmp_path, {"source": job | {"folder": name}, "copy": job | {"folder": str(tmp_path / "copy")}}
    )
    assert not theirs["copy"]["problems"].size
    np.testing.assert_array_equal(theirs["copy"]["logits"], theirs["source"]["logits"])
    inputs = inputs_of(model, TEXTS)
    with using_weights(model.variables()):
        encoded = network_for(model.config).encode(inputs)
        logits = (
            network_for(model.config).masked_lm_logits(encoded.layers[-1], encoded.embedding_table).numpy()
        )
    used = inputs["input_mask"] > 0
    np.testing.assert_allclose(logits[used][:, :TOP], theirs["source"]["logits"][used], atol=1e-3)
