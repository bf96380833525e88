"""Runs an ONNX file, and checks it against the model that it was made from."""

import itertools
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from pydoc_data.topics import topics

import numpy as np
import onnxruntime

from bertsmith.formats.loading import Model
from bertsmith.text.framing import pad, truncate
from bertsmith.text.tokenizer import room_for

Batch = Mapping[str, np.ndarray]

_OUR_NAMES = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}
_TOLERANCE = 1e-4  # Of the largest output, if that is above 1.
_LONGEST_CHECKED = 200  # Well beyond ModernBERT's window.


class Session:
    def __init__(self, path: str) -> None:
        settings = onnxruntime.SessionOptions()
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # TensorFlow runs between.
        self._session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])

    def outputs(self, batch: Batch) -> dict[str, np.ndarray]:
        inputs = {
            each.name: batch[_OUR_NAMES[each.name]].astype(np.int64) for each in self._session.get_inputs()
        }
        names = [each.name for each in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))

    def result(self, batch: Batch) -> np.ndarray:
        """The logits, or without a task the vector, as [batch, 1 or length, outputs]."""
        outputs = self.outputs(batch)
        if "start_logits" in outputs:
            return np.stack([outputs["start_logits"], outputs["end_logits"]], -1)
        found = outputs["logits" if "logits" in outputs else "sentence_embedding"]
        return found if found.ndim == 3 else found[:, None]


def at_tokens(values: np.ndarray, batch: Batch) -> np.ndarray:
    """[batch, 1 or length, width] -> [rows or tokens, width], without padding."""
    return values[batch["input_mask"][:, : values.shape[1]] > 0]


def sample_texts() -> list[str]:
    """Sentences of Python's manual, which is the only prose that every installation has."""
    sentences = re.findall(r"[A-Z][\w ,’-]{30,200}\.", " ".join(" ".join(topics.values()).split()))
    return random.Random(0).sample(sorted(set(sentences)), 256)


def batch_of(model: Model, texts: Iterable[Sequence[str]], length: int) -> Batch:
    """Each of `texts` is one text or a pair."""
    tokenizer, length = model.tokenizer, min(length, model.max_seq_length)
    encoded = (list(map(tokenizer.encode, parts)) for parts in texts)
    batch = pad([tokenizer.frame(truncate(ids, room_for(tokenizer, length, len(ids)))) for ids in encoded])
    return batch | {"segment_ids": batch["segment_ids"] * model.reads_segments}


def computes_like(path: str, model: Model) -> bool:
    from bertsmith.execution.weights import using_weights
    from bertsmith.model.networks import network_for

    session, texts, variables = Session(path), sample_texts(), model.variables()
    pairs, long = itertools.pairwise(texts[:4]), [(" ".join(texts[:20]),), (texts[0],)]
    for batch in (
        batch_of(model, *each)
        for each in (([(texts[0],)], model.unpooled_tokens() + 3), (pairs, 48), (long, _LONGEST_CHECKED))
    ):
        with using_weights(variables):
            encoded = network_for(model.config).encode(batch)
            if model.task:
                compared = [
                    (network_for(model.config).task_logits(encoded, model.task), session.result(batch))
                ]
            else:
                pooled = batch["input_mask"] * (
                    np.arange(batch["input_mask"].shape[1]) >= model.unpooled_tokens()
                )
                found, vectors = session.outputs(batch), model.modules.head(encoded.layers[-1], pooled)
                compared = [
                    (encoded.layers[-1], found["last_hidden_state"]),
                    (vectors[:, None], found["sentence_embedding"][:, None]),
                ]
        for ours, theirs in ([at_tokens(np.asarray(each), batch) for each in pair] for pair in compared):
            if not np.abs(theirs - ours).max() <= _TOLERANCE * max(np.abs(ours).max(), 1):
                return False
    return True
