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
# Of features that the feed adds, to mark rows that get metrics of their own: all, or only the masked-LM ones.
PART_PREFIX, UNPAIRED_PART_PREFIX = "part/", "unpaired_part/"
_MODEL_GARDEN_NAMES = {"input_word_ids": "input_ids", "input_type_ids": "segment_ids"}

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
    for field in (field for kind in schema.message_type for field in kind.field if field.type_name):
        field.type = field.TYPE_MESSAGE  # Older protobufs do not infer it.
    return message_factory.GetMessages([schema])["Example"]


def stored_names(record: bytes, path: str) -> dict[str, str]:
    """For each of the seven features that the record has, its name there."""
    return {ours: stored for ours, stored in _names(_parse(record, path)).items() if ours in FEATURES}


def decode_records(records: Iterable[bytes], path: str) -> dict[str, np.ndarray]:
    """The seven features, and `word_starts` where it is stored, each [n, k]. Errors name `path`.

    Records without masks get none, [n, 0], and those without a next-sentence label get 0.
    """
    parsed = (_parse(record, path) for record in records)
    rows = [{ours: row[stored] for ours, stored in _names(row).items()} for row in parsed]
    if any(map(_is_packed, rows)):
        raise BertsmithError(
            f"{path} holds packed records, with several sequences in each, and unpacked ones are needed. "
            "Give the records that they were packed from, or make new ones with `bertsmith create-data`."
        )
    needed = list(SEQUENCE_FEATURES)
    for optional in (PREDICTION_FEATURES, ("next_sentence_labels",)):
        needed += optional if any(name in row for row in rows for name in optional) else ()
    if missing := [name for name in needed if not all(name in row for row in rows)]:
        raise BertsmithError(
            f"{path} holds records without {', '.join(missing)}, so they are not for pretraining. "
            "Make records with `bertsmith create-data`."
        )
    rows = [
        dict.fromkeys(PREDICTION_FEATURES, np.zeros(0, int)) | {"next_sentence_labels": [0]} | row
        for row in rows
    ]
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
    if positions.dtype.kind != "i" or ((positions < 0) | (positions >= length)).any():
        raise BertsmithError(
            f"{path} has masked_lm_positions from {positions.min()} to {positions.max()}, which are not "
            f"places in a record of {length} tokens. Make the records again."
        )
    return features


def _is_packed(row: dict[str, Any]) -> bool:
    """Such a record numbers its sequences in the mask, or has a next-sentence label for each."""
    has_several = len(row.get("next_sentence_labels", ())) > 1 or max(row.get("input_mask", [0])) > 1
    return has_several or "packed_input_ids" in row


def _names(row: dict[str, Any]) -> dict[str, str]:
    """From our names to the row's. Where it has both, ours wins."""
    theirs = {ours: stored for stored, ours in _MODEL_GARDEN_NAMES.items() if row.get(stored)}
    return theirs | {name: name for name in row if row[name]}


def _parse(record: bytes, path: str) -> dict[str, Any]:
    try:
        entries = _example_class().FromString(record).features.entries
    except message.DecodeError:
        raise BertsmithError(
            f"{path} holds a record that is not a tf.train.Example. Make it with `bertsmith create-data`."
        ) from None
    return {each.name: each.feature.integers.values[:] or each.feature.floats.values[:] for each in entries}
