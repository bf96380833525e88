"""Says what a set of records holds, whether we or the original wrote it, and whether it is intact."""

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
    """A record's tokens as the model sees them, without padding. Without a vocabulary, they are ids."""

    tokens: list[str]
    labels: dict[int, str]  # The token to predict at each masked position.
    is_random_next: bool


def read_examples(path: str, count: int, vocabulary: Vocabulary | None) -> list[Example]:
    """Returns the first records of a shard."""

    def spell(token_id: int) -> str:
        return vocabulary.tokens[token_id] if vocabulary and token_id < len(vocabulary) else str(token_id)

    examples = []
    for record in itertools.islice(tfrecord.read_records(path), count):
        features = {name: values[0] for name, values in decode_records([record], path).items()}
        ids = features["input_ids"][features["input_mask"] > 0].tolist()
        is_used = features["masked_lm_weights"] > 0
        positions = features["masked_lm_positions"][is_used].tolist()
        label_ids = features["masked_lm_ids"][is_used].tolist()
        example = Example(
            tokens=list(map(spell, ids)),
            labels=dict(zip(positions, map(spell, label_ids), strict=True)),
            is_random_next=bool(features["next_sentence_labels"][0]),
        )
        examples.append(example)
    return examples


@dataclasses.dataclass
class _Totals:
    """Sums over the sampled records."""

    records_by_length: np.ndarray  # [max_seq_length + 1]
    tokens: int = 0
    segment_b_tokens: int = 0
    unknown_tokens: int = 0
    random_next: int = 0
    predictions: int = 0
    shown_unchanged: int = 0
    shown_as_mask: int = 0

    def add(self, batch: dict[str, np.ndarray], vocabulary: Vocabulary | None) -> None:
        is_token = batch["input_mask"] > 0
        is_used = batch["masked_lm_weights"] > 0
        shown = np.take_along_axis(batch["input_ids"], batch["masked_lm_positions"], axis=1)[is_used]
        labels = batch["masked_lm_ids"][is_used]
        self.records_by_length += np.bincount(is_token.sum(axis=1), minlength=len(self.records_by_length))
        self.tokens += is_token.sum()
        self.segment_b_tokens += batch["segment_ids"].sum()
        self.random_next += batch["next_sentence_labels"].sum()
        self.predictions += len(labels)
        self.shown_unchanged += np.sum(shown == labels)
        if vocabulary:
            self.shown_as_mask += np.sum(shown == vocabulary.mask_id)
            # At a masked position, the text has the label, and not the token that is shown.
            self.unknown_tokens += np.sum(batch["input_ids"][is_token] == vocabulary.unk_id)
            self.unknown_tokens += np.sum(labels == vocabulary.unk_id) - np.sum(shown == vocabulary.unk_id)


def measure(records: RecordSet, vocabulary: Vocabulary | None, max_records: int = 0) -> dict[str, Any]:
    """Returns the statistics that `inspect` prints, of all records or of about `max_records`.

    The shares of [MASK], random tokens and [UNK] are None without a vocabulary.
    """
    if vocabulary and records.largest_id >= len(vocabulary):
        raise BertsmithError(
            f"The records hold ids up to {records.largest_id:,}, but --vocab_file has {len(vocabulary):,} "
            "tokens. Give the vocabulary that they were made with."
        )
    for shard in records.shards:
        _check_lengths(records, shard)
    totals = _Totals(np.zeros(records.max_seq_length + 1, np.int64))
    for batch in _sample(records, max_records):
        totals.add(batch, vocabulary)

    count = int(totals.records_by_length.sum())
    lengths = np.flatnonzero(totals.records_by_length)
    shown_as_random = totals.predictions - totals.shown_as_mask - totals.shown_unchanged
    return {
        "sampled_records": count,
        "min_length": int(lengths[0]),
        "median_length": int(np.searchsorted(np.cumsum(totals.records_by_length), count / 2)),
        "max_length": int(lengths[-1]),
        "mean_length": _ratio(totals.tokens, count),
        "mean_segment_b_length": _ratio(totals.segment_b_tokens, count),
        "padding_share": 1 - _ratio(totals.tokens, count) / records.max_seq_length,
        "mean_predictions": _ratio(totals.predictions, count),
        "masked_share": _ratio(totals.predictions, totals.tokens),
        "random_next_share": _ratio(totals.random_next, count),
        "unchanged_share": _ratio(totals.shown_unchanged, totals.predictions),
        "mask_token_share": _ratio(totals.shown_as_mask, totals.predictions) if vocabulary else None,
        "random_token_share": _ratio(shown_as_random, totals.predictions) if vocabulary else None,
        "unknown_share": _ratio(totals.unknown_tokens, totals.tokens) if vocabulary else None,
    }


def _ratio(part: int, whole: int) -> float:
    return float(part / max(whole, 1))


def _sample(records: RecordSet, max_records: int) -> Iterator[dict[str, np.ndarray]]:
    """Yields batches of each shard's first records, which are a fair sample of shuffled data."""
    share = max_records / records.count if max_records else 1
    for shard in records.shards:
        stream = tfrecord.read_records(shard.path, check_crc=True)
        sample = itertools.islice(stream, max(round(shard.count * share), 1))
        first_record = next(sample)
        yield decode_records([first_record], shard.path)
        while batch := list(itertools.islice(sample, _BATCH_RECORDS)):
            # The first record is decoded with every batch, so that records of another size are noticed.
            features = decode_records([first_record, *batch], shard.path)
            yield {name: values[1:] for name, values in features.items()}


def verify(records: RecordSet, progress: Progress = no_progress) -> None:
    """Reads every byte, and raises one error that names every damaged or missing shard."""
    problems = [f"{path} is missing, though its manifest lists it." for path in records.missing]
    shards = list(records.shards)
    try:
        held_out = records.held_out_parts()
        if held_out:
            shards += held_out.shards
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
    """Refuses a shard whose first record does not have the lengths that its manifest gives."""
    first = decode_records(itertools.islice(tfrecord.read_records(shard.path, check_crc=True), 1), shard.path)
    length = first["input_ids"].shape[1]
    if length != records.max_seq_length:
        raise _contradiction(shard, f"max_seq_length {length}", records.max_seq_length)
    predictions = first["masked_lm_ids"].shape[1]
    if predictions != records.max_predictions_per_seq:
        raise _contradiction(shard, f"max_predictions_per_seq {predictions}", records.max_predictions_per_seq)


def _contradiction(shard: Shard, found: str, listed: int) -> BertsmithError:
    return BertsmithError(
        f"{shard.path} has {found}, but its manifest says {listed:,}. Restore the manifest, or remove it."
    )
