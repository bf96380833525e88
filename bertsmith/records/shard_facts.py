"""Learns what a shard holds, from its manifest or else from its records, and whether two shards agree."""

import dataclasses
import hashlib
import itertools
import logging
import os

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.files import Stamp, stamp
from bertsmith.records import tfrecord
from bertsmith.records.manifest import SUFFIX, CorpusFile, HeldOut, Manifest, Shard, output_of
from bertsmith.records.masking import MaskingOptions
from bertsmith.records.schema import FEATURES, decode_records, stored_names
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_BYTES_WORTH_A_NOTE = 1 << 28


@dataclasses.dataclass(frozen=True)
class RecordSource:
    """The output that a shard belongs to. Two are equal if their records are masked in the same way."""

    name: str = dataclasses.field(compare=False)
    masking: MaskingOptions | None  # It is None if no manifest says.
    has_word_starts: bool
    has_pairs: bool = dataclasses.field(default=True, compare=False)
    corpus: tuple[CorpusFile, ...] = dataclasses.field(default=(), compare=False)
    # This is the `dupe_factor`. Without a manifest, it is taken to be the original's default.
    passes: int = dataclasses.field(default=10, compare=False)
    held_out: HeldOut | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShardFacts:
    """What one shard holds. The fields mean what those of `RecordSet` do."""

    shard: Shard
    source: RecordSource
    stamp: Stamp | None
    stored_names: dict[str, str]
    max_seq_length: int
    max_predictions_per_seq: int
    has_masks: bool
    largest_id: int
    vocabulary: Vocabulary | None = None
    casing: Casing | None = None


def from_manifest(path: str, manifest: Manifest, output: str) -> ShardFacts:
    """Returns what a manifest says of a shard, and refuses a shard that cannot be the one that it lists."""
    manifest_path = output + SUFFIX
    shard = manifest.shards_by_name.get(os.path.basename(path))
    if not shard:
        raise BertsmithError(
            f"{path} is not among the shards that {manifest_path} lists, so it is left from another run. "
            "Move it away, or narrow the pattern."
        )
    size = files.size(path)
    if size != shard.size:
        raise BertsmithError(
            f"{path} has {size:,} bytes, but {manifest_path} says {shard.size:,}. It was cut off or "
            "replaced: copy it again, or remove the manifest if you replaced it on purpose."
        )
    source = RecordSource(
        name=output,
        masking=manifest.masking,
        has_word_starts=manifest.has_word_starts,
        has_pairs=manifest.recipe.next_sentence_prediction,
        corpus=manifest.corpus,
        passes=manifest.recipe.dupe_factor,
        held_out=manifest.held_out,
    )
    return ShardFacts(
        shard=dataclasses.replace(shard, path=path),
        source=source,
        stamp=stamp(path),
        stored_names={name: name for name in FEATURES},
        max_seq_length=manifest.recipe.max_seq_length,
        max_predictions_per_seq=manifest.recipe.max_predictions_per_seq,
        has_masks=True,
        largest_id=len(manifest.vocabulary) - 1,
        vocabulary=manifest.vocabulary,
        casing=manifest.casing,
    )


def from_records(path: str, sample_size: int) -> ShardFacts:
    """Reads a whole shard to count and hash it, and takes the other facts from a sample of its records."""
    if files.size(path) > _BYTES_WORTH_A_NOTE:
        logger.info(f"Counting the records in {path}, which has no manifest.")
    stamp_before_reading = stamp(path)
    digest = hashlib.sha256()
    records = tfrecord.read_records(path, digest=digest)
    sample = list(itertools.islice(records, sample_size))
    count = len(sample)
    last_record = sample[-1]
    for record in records:
        count += 1
        last_record = record

    # The last record is sampled too, since files of different shapes are sometimes joined with `cat`.
    features = decode_records([*sample, last_record], path)
    names = stored_names(last_record, path)
    source = RecordSource(
        name=output_of(path),
        masking=None,
        has_word_starts="word_starts" in features,
        has_pairs="next_sentence_labels" in names and bool(features["segment_ids"].any()),
    )
    return ShardFacts(
        shard=Shard(path, count, files.size(path), digest.hexdigest(), tfrecord.detect_compression(path)),
        source=source,
        stamp=stamp_before_reading,
        stored_names=names,
        max_seq_length=features["input_ids"].shape[1],
        max_predictions_per_seq=features["masked_lm_ids"].shape[1],
        has_masks=bool(features["masked_lm_weights"].any()),
        largest_id=int(max(features["input_ids"].max(), features["masked_lm_ids"].max(initial=0))),
    )


def difference(first: ShardFacts, other: ShardFacts) -> str | None:
    """Returns what keeps two shards from being used together. If either has a manifest, `first` has."""
    unshared = set(first.stored_names.values()) ^ set(other.stored_names.values())
    if unshared:
        return f"their features (only one has {', '.join(sorted(unshared))})"
    if first.max_seq_length != other.max_seq_length:
        return f"max_seq_length ({first.max_seq_length} and {other.max_seq_length})"
    if first.max_predictions_per_seq != other.max_predictions_per_seq:
        return (
            f"max_predictions_per_seq ({first.max_predictions_per_seq} and {other.max_predictions_per_seq})"
        )
    if other.casing and first.casing != other.casing:
        return f"casing ({first.casing} and {other.casing})"
    if first.vocabulary and other.vocabulary and first.vocabulary != other.vocabulary:
        return f"their vocabularies (of {len(first.vocabulary):,} and {len(other.vocabulary):,} tokens)"
    if first.vocabulary and other.largest_id > first.largest_id:
        return f"their vocabularies (of {len(first.vocabulary):,} tokens, and with id {other.largest_id:,})"
    return None
