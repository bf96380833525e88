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
# The feed adds features with these prefixes to mark rows that get metrics of their own. The rows of an
# unpaired part get only the masked-LM ones.
PART_PREFIX = "part/"
UNPAIRED_PART_PREFIX = "unpaired_part/"
# TensorFlow's Model Garden has other names for two of the features.
_MODEL_GARDEN_NAMES = {"input_word_ids": "input_ids", "input_type_ids": "segment_ids"}

# This is as much of `tf.train.Example` as holds numbers. On the wire, a map is a list of entries.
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


_Values = dict[str, Any]  # A record's lists of numbers, by the feature's name.


def feature_widths(length: int, predictions: int, examples: int = 1) -> dict[str, int]:
    """Returns the width of each of the seven features."""
    return {
        **dict.fromkeys(SEQUENCE_FEATURES, length),
        **dict.fromkeys(PREDICTION_FEATURES, predictions),
        "next_sentence_labels": examples,
    }


def stored_names(record: bytes, path: str) -> dict[str, str]:
    """Returns the stored name of each of the seven features that the record has."""
    return {name: stored for name, stored in _names(_parse(record, path)).items() if name in FEATURES}


def decode_records(records: Iterable[bytes], path: str) -> dict[str, np.ndarray]:
    """Returns the seven features, and `word_starts` where it is stored, each [n, k]. Errors name `path`.

    Records without masks get none, [n, 0], and those without a next-sentence label get 0.
    """
    rows = []
    for record in records:
        values = _parse(record, path)
        rows.append({name: values[stored] for name, stored in _names(values).items()})
    _check_features(rows, path)
    defaults = dict.fromkeys(PREDICTION_FEATURES, np.zeros(0, int)) | {"next_sentence_labels": [0]}
    rows = [defaults | row for row in rows]

    per_token = (*SEQUENCE_FEATURES, "word_starts") if "word_starts" in rows[0] else SEQUENCE_FEATURES
    features: dict[str, np.ndarray] = {}
    for names in (per_token, PREDICTION_FEATURES, ("next_sentence_labels",)):
        sizes = sorted({len(row.get(name, ())) for row in rows for name in names})
        if len(sizes) > 1:
            raise BertsmithError(
                f"{path} mixes sizes: {', '.join(names)} have from {sizes[0]} to {sizes[-1]} values. "
                "Make the records again with one --max_seq_length and --max_predictions_per_seq."
            )
        for name in names:
            features[name] = np.array([row[name] for row in rows])

    positions = features["masked_lm_positions"]
    length = features["input_ids"].shape[1]
    if positions.dtype.kind != "i" or ((positions < 0) | (positions >= length)).any():
        raise BertsmithError(
            f"{path} has masked_lm_positions from {positions.min()} to {positions.max()}, which are not "
            f"places in a record of {length} tokens. Make the records again."
        )
    return features


def _check_features(rows: list[_Values], path: str) -> None:
    """Refuses records that are packed, or that lack a feature."""
    if any(map(_is_packed, rows)):
        raise BertsmithError(
            f"{path} holds packed records, with several sequences in each, and unpacked ones are needed. "
            "Give the records that they were packed from, or make new ones with `bertsmith create-data`."
        )
    needed = list(SEQUENCE_FEATURES)
    for optional in (PREDICTION_FEATURES, ("next_sentence_labels",)):
        # If any record has a feature of such a group, all must have the whole group.
        if any(name in row for row in rows for name in optional):
            needed += optional
    missing = [name for name in needed if not all(name in row for row in rows)]
    if missing:
        raise BertsmithError(
            f"{path} holds records without {', '.join(missing)}, so they are not for pretraining. "
            "Make records with `bertsmith create-data`."
        )


def _is_packed(row: _Values) -> bool:
    """Returns whether a record holds several sequences, in any of the forms that other tools write."""
    has_several_labels = len(row.get("next_sentence_labels", ())) > 1
    numbers_its_sequences = max(row.get("input_mask", [0])) > 1
    return has_several_labels or numbers_its_sequences or "packed_input_ids" in row


def _names(values: _Values) -> dict[str, str]:
    """Returns the stored name of each feature that has values, by our name. If both occur, ours wins."""
    renamed = {name: stored for stored, name in _MODEL_GARDEN_NAMES.items() if values.get(stored)}
    return renamed | {name: name for name in values if values[name]}


def _parse(record: bytes, path: str) -> _Values:
    try:
        entries = _example_class().FromString(record).features.entries
    except message.DecodeError:
        raise BertsmithError(
            f"{path} holds a record that is not a tf.train.Example. Make it with `bertsmith create-data`."
        ) from None
    # A feature has only one of the two kinds of list.
    return {each.name: each.feature.integers.values[:] or each.feature.floats.values[:] for each in entries}


@functools.cache
def _example_class() -> Any:
    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    for message_type in schema.message_type:
        for field in message_type.field:
            if field.type_name:
                field.type = field.TYPE_MESSAGE  # Older protobufs do not infer it.
    return message_factory.GetMessages([schema])["Example"]
