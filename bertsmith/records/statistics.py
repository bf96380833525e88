"""What a set of records holds, whether we or the original wrote it, and whether it is intact."""

import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.progress import Progress, no_progress
from bertsmith.records import tfrecord
from bertsmith.records.manifest import Shard
from bertsmith.records.schema import decode_records
from bertsmith.records.sets import RecordSet
from bertsmith.text.vocabulary import Vocabulary

_BATCH_RECORDS = 256


@dataclasses.dataclass(frozen=True)
class Example:
    """Tokens as the model sees them, without padding. Without a vocabulary, they are ids."""

    tokens: list[str]
    labels: dict[int, str]  # The token to predict at each masked position.
    is_random_next: bool


def read_examples(path: str, count: int, vocabulary: Vocabulary | None) -> list[Example]:
    def spell(ids: np.ndarray) -> list[str]:
        return [vocabulary.tokens[i] if vocabulary and i < len(vocabulary) else str(i) for i in ids.tolist()]

    examples = []
    for record in itertools.islice(tfrecord.read_records(path), count):
        features = {name: values[0] for name, values in decode_records([record], path).items()}
        used = features["masked_lm_weights"] > 0
        positions, labels = features["masked_lm_positions"][used], features["masked_lm_ids"][used]
        tokens = spell(features["input_ids"][features["input_mask"] > 0])
        to_predict = dict(zip(positions.tolist(), spell(labels), strict=True))
        examples.append(Example(tokens, to_predict, bool(features["next_sentence_labels"][0])))
    return examples


def measure(records: RecordSet, vocabulary: Vocabulary | None, max_records: int = 0) -> dict[str, Any]:
    """Reads each shard's share of `max_records` from its start, which is a fair sample of shuffled data.

    The shares of [MASK], random tokens and [UNK] are None without a vocabulary.
    """
    if vocabulary and records.largest_id >= len(vocabulary):
        raise BertsmithError(
            f"The records hold ids up to {records.largest_id:,}, but --vocab_file has {len(vocabulary):,} "
            "tokens. Give the vocabulary that they were made with."
        )
    totals: collections.Counter[str] = collections.Counter()
    for shard in records.shards:
        _check_lengths(records, shard)
    histogram = np.zeros(records.max_seq_length + 1, np.int64)
    for batch in _sample(records, max_records):
        present, used = batch["input_mask"] > 0, batch["masked_lm_weights"] > 0
        shown = np.take_along_axis(batch["input_ids"], batch["masked_lm_positions"], axis=1)[used]
        labels = batch["masked_lm_ids"][used]
        histogram += np.bincount(present.sum(axis=1), minlength=len(histogram))
        totals.update(
            tokens=present.sum(),
            segment_b=batch["segment_ids"].sum(),
            random_next=batch["next_sentence_labels"].sum(),
            predictions=len(labels),
            unchanged=(shown == labels).sum(),
        )
        if vocabulary:
            unk_id = vocabulary.unk_id
            unknown = np.sum(batch["input_ids"][present] == unk_id) - np.sum(shown == unk_id)
            totals.update(
                unknown=unknown + np.sum(labels == unk_id), mask_token=np.sum(shown == vocabulary.mask_id)
            )
    totals["records"], lengths = int(histogram.sum()), np.flatnonzero(histogram)
    totals["random_token"] = totals["predictions"] - totals["mask_token"] - totals["unchanged"]

    def ratio(part: str, whole: str) -> float:
        return float(totals[part] / max(totals[whole], 1))

    return {
        "sampled_records": totals["records"],
        "min_length": int(lengths[0]),
        "median_length": int(np.searchsorted(np.cumsum(histogram), totals["records"] / 2)),
        "max_length": int(lengths[-1]),
        "mean_length": ratio("tokens", "records"),
        "mean_segment_b_length": ratio("segment_b", "records"),
        "padding_share": 1 - ratio("tokens", "records") / records.max_seq_length,
        "mean_predictions": ratio("predictions", "records"),
        "masked_share": ratio("predictions", "tokens"),
        "random_next_share": ratio("random_next", "records"),
        "unchanged_share": ratio("unchanged", "predictions"),
        "mask_token_share": ratio("mask_token", "predictions") if vocabulary else None,
        "random_token_share": ratio("random_token", "predictions") if vocabulary else None,
        "unknown_share": ratio("unknown", "tokens") if vocabulary else None,
    }


def _sample(records: RecordSet, max_records: int) -> Iterator[dict[str, np.ndarray]]:
    share = max_records / records.count if max_records else 1
    for shard in records.shards:
        stream = tfrecord.read_records(shard.path, check_crc=True)
        sample = itertools.islice(stream, max(round(shard.count * share), 1))
        first = [next(sample)]  # In every batch, so that records of another size are noticed.
        yield decode_records(first, shard.path)
        while batch := list(itertools.islice(sample, _BATCH_RECORDS)):
            yield {name: values[1:] for name, values in decode_records(first + batch, shard.path).items()}


def verify(records: RecordSet, progress: Progress = no_progress) -> None:
    """Reads every byte, and raises one error that names every damaged or missing shard."""
    problems = [f"{path} is missing, though its manifest lists it." for path in records.missing]
    shards = list(records.shards)
    try:
        held_out = records.held_out_parts()
        shards += held_out.shards if held_out else ()
    except BertsmithError as error:
        problems.append(str(error))
    for done, shard in enumerate(shards, 1):
        try:
            _verify_shard(records, shard)
        except BertsmithError as error:
            problems.append(str(error))
        progress("verify", done, len(shards))
    if problems:
        raise BertsmithError("\n".join(problems))


def _verify_shard(records: RecordSet, shard: Shard) -> None:
    digest = hashlib.sha256()
    count = sum(1 for _ in tfrecord.read_records(shard.path, check_crc=True, digest=digest))
    if digest.hexdigest() != shard.sha256:
        raise BertsmithError(f"{shard.path} does not have the checksum that its manifest gives.")
    if count != shard.count:
        raise _contradiction(shard, f"{count:,} records", shard.count)
    _check_lengths(records, shard)


def _check_lengths(records: RecordSet, shard: Shard) -> None:
    first = decode_records(itertools.islice(tfrecord.read_records(shard.path, check_crc=True), 1), shard.path)
    for name, feature in (("max_seq_length", "input_ids"), ("max_predictions_per_seq", "masked_lm_ids")):
        if (found := first[feature].shape[1]) != getattr(records, name):
            raise _contradiction(shard, f"{name} {found}", getattr(records, name))


def _contradiction(shard: Shard, found: str, listed: int) -> BertsmithError:
    return BertsmithError(
        f"{shard.path} has {found}, but its manifest says {listed:,}. Restore the manifest, or remove it."
    )
