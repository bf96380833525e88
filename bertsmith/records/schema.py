"""The features of a pretraining record, and reading them into arrays without TensorFlow."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message, message_factory, text_format

from bertsmith.errors import BertsmithError

SEQUENCE_FEATURES = ("input_ids", "input_mask", "segment_ids")
PREDICTION_FEATURES = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
FEATURES = (*SEQUENCE_FEATURES, *PREDICTION_FEATURES, "next_sentence_labels")

# As much of `tf.train.Example` as holds numbers. On the wire, a map is a list of entries.
_SCHEMA = """
name: "example.proto"  syntax: "proto3"
message_type { name: "Example"  field { name: "features" number: 1 type_name: "Features" } }
message_type { name: "Features" field { name: "entries" number: 1 type_name: "Entry" label: LABEL_REPEATED } }
message_type { name: "Entry"    field { name: "name" number: 1 type: TYPE_STRING }
                                field { name: "feature" number: 2 type_name: "Feature" } }
message_type { name: "Feature"  field { name: "floats" number: 2 type_name: "Floats" }
                                field { name: "integers" number: 3 type_name: "Integers" } }
message_type { name: "Floats"   field { name: "values" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED } }
message_type { name: "Integers" field { name: "values" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
"""


def feature_widths(length: int, predictions: int, examples: int = 1) -> dict[str, int]:
    return dict(zip(FEATURES, [*[length] * 3, *[predictions] * 3, examples], strict=True))


@functools.cache
def _example_class() -> Any:
    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([schema])["Example"]


def decode_records(records: Iterable[bytes], path: str) -> dict[str, np.ndarray]:
    """The seven features, and `word_starts` where it is stored, each [n, k]. Errors name `path`."""
    rows = [_parse(record, path) for record in records]
    if missing := [name for name in FEATURES if not all(row.get(name) for row in rows)]:
        raise BertsmithError(
            f"{path} holds records without {', '.join(missing)}, so they are not for pretraining. "
            "Make records with `bertsmith create-data`."
        )
    per_token = SEQUENCE_FEATURES + (("word_starts",) if "word_starts" in rows[0] else ())
    features: dict[str, np.ndarray] = {}
    for names in (per_token, PREDICTION_FEATURES, ("next_sentence_labels",)):
        sizes = sorted({len(row.get(name, ())) for row in rows for name in names})
        if len(sizes) > 1:
            raise BertsmithError(
                f"{path} mixes sizes: {', '.join(names)} have from {sizes[0]} to {sizes[-1]} values. "
                "Make the records again with one --max_seq_length and --max_predictions_per_seq."
            )
        features |= {name: np.array([row[name] for row in rows]) for name in names}
    positions, length = features["masked_lm_positions"], features["input_ids"].shape[1]
    if positions.dtype.kind != "i" or positions.min() < 0 or positions.max() >= length:
        raise BertsmithError(
            f"{path} has masked_lm_positions from {positions.min()} to {positions.max()}, which are not "
            f"places in a record of {length} tokens. Make the records again."
        )
    return features


def _parse(record: bytes, path: str) -> dict[str, list[Any]]:
    try:
        entries = _example_class().FromString(record).features.entries
    except message.DecodeError:
        raise BertsmithError(
            f"{path} holds a record that is not a tf.train.Example. Make it with `bertsmith create-data`."
        ) from None
    return {each.name: each.feature.integers.values[:] or each.feature.floats.values[:] for each in entries}
