"""Runs an ONNX file, and checks it against the model that it was made from."""

import itertools
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime

from bertsmith.execution.weights import using_weights
from bertsmith.formats.loading import Model
from bertsmith.model.networks import network_for
from bertsmith.text.framing import pad, truncate
from bertsmith.text.tokenizer import room_for

Batch = Mapping[str, np.ndarray]

_OUR_INPUT_NAMES = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}
_TOLERANCE = 1e-4  # It is relative to the largest output, if that is above 1.
_PAIR_LENGTH = 48
_LONG_LENGTH = 200  # This is well beyond a window of local attention.


class Session:
    """An ONNX file that has been loaded. It takes batches under our own names for the inputs."""

    def __init__(self, path: str) -> None:
        settings = onnxruntime.SessionOptions()
        # Threads that spin while they wait would slow TensorFlow, which runs between the calls.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])

    def outputs(self, batch: Batch) -> dict[str, np.ndarray]:
        """Returns every output of the file by its name."""
        input_names = [tensor.name for tensor in self._session.get_inputs()]
        output_names = [tensor.name for tensor in self._session.get_outputs()]
        inputs = {name: batch[_OUR_INPUT_NAMES[name]].astype(np.int64) for name in input_names}
        return dict(zip(output_names, self._session.run(output_names, inputs), strict=True))

    def result(self, batch: Batch) -> np.ndarray:
        """Returns the logits, or without a task the vector, as [batch, 1 or length, outputs]."""
        outputs = self.outputs(batch)
        if "start_logits" in outputs:
            return np.stack([outputs["start_logits"], outputs["end_logits"]], axis=-1)
        result = outputs["logits"] if "logits" in outputs else outputs["sentence_embedding"]
        return result if result.ndim == 3 else result[:, None]


def at_tokens(values: np.ndarray, batch: Batch) -> np.ndarray:
    """Turns [batch, 1 or length, width] into [rows or tokens, width], without the padding."""
    is_token = batch["input_mask"][:, : values.shape[1]] > 0
    return values[is_token]


def sample_texts() -> list[str]:
    """Returns sentences of Python's manual, which is the only prose that every installation has."""
    words = " ".join(topics.values()).split()
    sentences = re.findall(r"[A-Z][\w ,’-]{30,200}\.", " ".join(words))
    return random.Random(0).sample(sorted(set(sentences)), 256)


def batch_of(model: Model, examples: Iterable[Sequence[str]], length: int) -> Batch:
    """Returns a batch of at most this length. Each example is one text or a pair."""
    tokenizer = model.tokenizer
    length = min(length, model.max_seq_length)
    rows = []
    for texts in examples:
        ids = [tokenizer.encode(text) for text in texts]
        rows.append(tokenizer.frame(truncate(ids, room_for(tokenizer, length, len(texts)))))
    batch = pad(rows)
    if not model.reads_segments:
        batch["segment_ids"] = np.zeros_like(batch["segment_ids"])
    return batch


def computes_like(path: str, model: Model) -> bool:
    """Returns whether the file gives the model's outputs on a short text, on pairs and on a long text."""
    session = Session(path)
    variables = model.variables()
    texts = sample_texts()
    batches = [
        batch_of(model, [(texts[0],)], model.unpooled_tokens() + 3),
        batch_of(model, itertools.pairwise(texts[:4]), _PAIR_LENGTH),
        batch_of(model, [(" ".join(texts[:20]),), (texts[0],)], _LONG_LENGTH),
    ]
    for batch in batches:
        with using_weights(variables):
            pairs = _expected_and_actual(model, session, batch)
        for expected, actual in pairs:
            if not _is_close(at_tokens(np.asarray(expected), batch), at_tokens(actual, batch)):
                return False
    return True


def _expected_and_actual(model: Model, session: Session, batch: Batch) -> list[tuple[Any, np.ndarray]]:
    """Returns each output from TensorFlow and from ONNX Runtime, as [batch, 1 or length, width]."""
    network = network_for(model.config)
    encoded = network.encode(batch)
    if model.task:
        return [(network.task_logits(encoded, model.task), session.result(batch))]

    hidden = encoded.layers[-1]
    is_after_prompt = np.arange(batch["input_mask"].shape[1]) >= model.unpooled_tokens()
    vectors = model.modules.head(hidden, batch["input_mask"] * is_after_prompt)
    actual = session.outputs(batch)
    return [
        (hidden, actual["last_hidden_state"]),
        (vectors[:, None], actual["sentence_embedding"][:, None]),
    ]


def _is_close(expected: np.ndarray, actual: np.ndarray) -> bool:
    """Returns whether the outputs agree. A NaN in either makes them disagree."""
    scale = max(np.abs(expected).max(), 1)
    return bool(np.abs(actual - expected).max() <= _TOLERANCE * scale)
