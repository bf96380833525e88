"""Small random models on disk, and BERT's formulas in NumPy to check what is computed from them."""

import dataclasses
import json
import math
import string
from typing import NamedTuple

import numpy as np

from bertsmith.formats import checkpoint
from bertsmith.formats.loading import Model
from bertsmith.model import architecture
from bertsmith.model.bert_config import BertConfig
from bertsmith.model.task_heads import TaskInfo
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import Vocabulary

# The special tokens are not where Google's vocabularies have them, so that no fixed id can pass.
VOCABULARY = Vocabulary(
    [
        *("the", "[unused0]", "[MASK]", "[SEP]", "[PAD]", "[CLS]", "[UNK]"),
        *("cat", "sat", "on", "mat", "dog", "ran", "cafe", "café", "##ing", "北", "京", ".", "$", "|"),
        *string.ascii_lowercase,
        *(f"##{letter}" for letter in string.ascii_lowercase),
    ]
)
CONFIG = BertConfig(len(VOCABULARY), 16, 2, 2, 24, max_position_embeddings=24, type_vocab_size=2)
TASKS = {
    "classify": TaskInfo("classify", ("bad", "so|so", "好"), {"max_seq_length": 12, "truncation": "tail"}),
    "regress": TaskInfo("regress", ("score",)),
    "multilabel": TaskInfo("multilabel", ("pet", "wild")),
    "tag": TaskInfo("tag", ("O", "B-PER", "I-PER"), {"max_seq_length": 16}),
    "qa": TaskInfo("qa", (), {"max_seq_length": 20, "doc_stride": 4}),
}


def random_model(task=None, *, vocabulary=VOCABULARY, casing=None, without=(), facts=None, **settings):
    """The weights are large, so that a wrong activation or a transposed matrix shows."""
    config = dataclasses.replace(CONFIG, **{"vocab_size": len(vocabulary), **settings})
    random = np.random.default_rng(0)
    weights = {
        name: random.normal(name.endswith("gamma"), 0.4, shape).astype(np.float32)
        for part, shapes in config.parts(task).items()
        if part not in without
        for name, shape in shapes.items()
    }
    return Model("random", config, vocabulary, casing or Casing(), task, facts or {}, weights)


def save_run(model, folder, *, step=7, bare=False):
    """Writes the model as training does, with Adam's state. `bare` leaves out the files that describe it."""
    slots = {f"{name}/{slot}": w for name, w in model.weights.items() for slot in ("adam_m", "adam_v")}
    checkpoint.write(f"{folder}/model.ckpt-{step}", {**model.weights, **slots, "global_step": np.int64(step)})
    if not bare:
        model.assets.save(str(folder))
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_same_weights(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_array_equal(actual[name], value, err_msg=name)


def assert_same_model(actual, expected):
    assert (actual.config, actual.casing, actual.task) == (expected.config, expected.casing, expected.task)
    assert actual.vocabulary.tokens == expected.vocabulary.tokens
    assert_same_weights(actual.weights, expected.weights)


def softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


class Reference(NamedTuple):
    layers: np.ndarray  # [layers, length, hidden]
    attention: np.ndarray  # [layers, heads, length, length]
    pooled: np.ndarray | None
    masked_lm_logits: np.ndarray | None


def reference(model, tokens):
    """The model's outputs for "[CLS] a [SEP] b [SEP]", in float64, with the tanh form of GELU."""
    w = {name: value.astype(np.float64) for name, value in model.weights.items()}
    tokens = tokens.split()
    length, heads = len(tokens), model.config.num_attention_heads

    def dense(x, scope):
        return x @ w[f"{scope}/kernel"] + w[f"{scope}/bias"]

    def norm(x, scope):
        scaled = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return scaled * w[f"{scope}/LayerNorm/gamma"] + w[f"{scope}/LayerNorm/beta"]

    def gelu(x):
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    segments = (np.arange(length) > tokens.index("[SEP]")).astype(int)
    x = w[architecture.WORD_EMBEDDINGS][[model.vocabulary.ids[token] for token in tokens]]
    x += w[architecture.POSITION_EMBEDDINGS][:length] + w["bert/embeddings/token_type_embeddings"][segments]
    x, layers, attention = norm(x, "bert/embeddings"), [], []
    for index in range(model.config.num_hidden_layers):
        layer = f"bert/encoder/layer_{index}"
        q, k, v = (
            dense(x, f"{layer}/attention/self/{name}").reshape(length, heads, -1)
            for name in ("query", "key", "value")
        )
        attention.append(softmax(np.einsum("qnd,knd->nqk", q, k) / math.sqrt(q.shape[-1])))
        context = np.einsum("nqk,knd->qnd", attention[-1], v).reshape(length, -1)
        x = norm(x + dense(context, f"{layer}/attention/output/dense"), f"{layer}/attention/output")
        inner = gelu(dense(x, f"{layer}/intermediate/dense"))
        layers.append(x := norm(x + dense(inner, f"{layer}/output/dense"), f"{layer}/output"))
    pooled = np.tanh(dense(x[0], "bert/pooler/dense")) if model.has("pooler") else None
    logits = None
    if model.has("masked-LM head"):
        hidden = norm(gelu(dense(x, "cls/predictions/transform/dense")), "cls/predictions/transform")
        logits = hidden @ w[architecture.WORD_EMBEDDINGS].T + w[architecture.MASKED_LM_BIAS]
    return Reference(np.array(layers), np.array(attention), pooled, logits)
