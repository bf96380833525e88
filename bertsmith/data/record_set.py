"""Finds the record files that a pattern means, checks that they belong together, and describes them."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any

from bertsmith import files
from bertsmith.data import tfrecord
from bertsmith.data.decoding import decode_records
from bertsmith.data.manifest import MASKING_OPTIONS, SUFFIX, Manifest, Shard, output_of
from bertsmith.errors import BertsmithError
from bertsmith.text.vocabulary import Casing, Vocabulary

logger = logging.getLogger(__name__)

_SAMPLED_RECORDS, _LEAST_SAMPLED_A_FILE = 2000, 8
_BYTES_WORTH_A_NOTE = 1 << 28


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordSet:
    """Without a manifest, `vocabulary` and `casing` are None, and `largest_id` comes from a sample."""

    shards: tuple[Shard, ...]
    max_seq_length: int
    max_predictions_per_seq: int
    has_next_sentence: bool
    has_word_starts: bool
    largest_id: int
    vocabulary: Vocabulary | None = None
    casing: Casing | None = None
    masking: dict[str, Any] = dataclasses.field(default_factory=dict)  # `Masker`'s keyword arguments
    missing: tuple[str, ...] = ()  # Shards that a manifest lists, and that do not exist.

    @property
    def count(self) -> int:
        return sum(shard.count for shard in self.shards)

    @property
    def fingerprint(self) -> str:
        """Depends on the shards' bytes and their order, and not on their names."""
        return hashlib.sha256("".join(shard.sha256 for shard in self.shards).encode()).hexdigest()[:16]


def open_records(patterns: str, *, flag: str = "--input_file") -> RecordSet:
    """Takes a comma list of files, globs, folders and the NAMEs of sharded outputs."""
    manifest_of = functools.cache(_complete_manifest)
    entries = filter(None, map(str.strip, patterns.split(",")))
    paths = [path for entry in entries for path in _find_shards(entry, flag, manifest_of)]
    if not paths:
        raise BertsmithError(f"{flag}: there are no record files in '{patterns}'. Check the path.")
    sample = max(_SAMPLED_RECORDS // len(paths), _LEAST_SAMPLED_A_FILE)
    parts, manifests = [], {}
    for path in paths:
        output = path if files.exists(path + SUFFIX) else output_of(path)
        if manifest := manifest_of(output):
            parts.append(_from_manifest(path, manifest, output + SUFFIX))
            manifests[output] = manifest
        else:
            parts.append(_from_records(path, sample))

    listed = {shard.path for manifest in manifests.values() for shard in manifest.shards}
    missing = tuple(sorted(path for path in listed.difference(paths) if not files.exists(path)))
    if missing:
        logger.warning(f"{len(missing)} shard(s) that a manifest lists are missing, such as {missing[0]}.")
    return dataclasses.replace(_merge(parts, flag), missing=missing)


def _find_shards(pattern: str, flag: str, manifest_of: Callable[[str], Manifest | None]) -> Iterator[str]:
    pattern = os.path.expanduser(pattern)
    if manifest := manifest_of(pattern.removesuffix(SUFFIX)):
        yield from filter(files.exists, (shard.path for shard in manifest.shards))
        return
    if files.is_dir(pattern):
        matches = [os.path.join(pattern, name) for name in files.list_dir(pattern)]
    else:
        matches = files.expand(pattern, flag=flag)
    for path in matches:
        # Locks and unfinished files are hidden, but some file systems' globs match those too.
        is_hidden = os.path.basename(path).startswith(".") and path != pattern
        if path.endswith(SUFFIX):
            manifest_of(path.removesuffix(SUFFIX))  # Refuses a set in mid-rename.
        elif not is_hidden and not files.is_dir(path):
            yield path


def _complete_manifest(output: str) -> Manifest | None:
    if not files.exists(output + SUFFIX):
        return None
    manifest = Manifest.load(output + SUFFIX)
    if not manifest.is_complete:
        raise BertsmithError(
            f"{output}{SUFFIX} says that its shards are being renamed into place, so old and new may be "
            "mixed. Wait for `bertsmith create-data` to end, or run it again if it was stopped."
        )
    return manifest


def _from_manifest(path: str, manifest: Manifest, manifest_path: str) -> RecordSet:
    shard = manifest.shards_by_name.get(os.path.basename(path))
    if not shard:
        raise BertsmithError(
            f"{path} is not among the shards that {manifest_path} lists, so it is left from another run. "
            "Move it away, or narrow the pattern."
        )
    if (size := files.size(path)) != shard.size:
        raise BertsmithError(
            f"{path} has {size:,} bytes, but {manifest_path} says {shard.size:,}. It was cut off or "
            "replaced: copy it again, or remove the manifest if you replaced it on purpose."
        )
    return RecordSet(
        shards=(dataclasses.replace(shard, path=path),),
        max_seq_length=manifest.options["max_seq_length"],
        max_predictions_per_seq=manifest.options["max_predictions_per_seq"],
        has_next_sentence=manifest.options["next_sentence_prediction"],
        has_word_starts=manifest.has_word_starts,
        largest_id=len(manifest.vocabulary) - 1,
        vocabulary=manifest.vocabulary,
        casing=manifest.casing,
        masking={name: manifest.options[name] for name in MASKING_OPTIONS},
    )


def _from_records(path: str, sample: int) -> RecordSet:
    if files.size(path) > _BYTES_WORTH_A_NOTE:
        logger.info(f"Counting the records in {path}, which has no manifest.")
    digest = hashlib.sha256()
    records = tfrecord.read_records(path, digest=digest)
    sampled = list(itertools.islice(records, sample))
    # The last record is sampled too, since files of different shapes are sometimes joined with `cat`.
    count, last = collections.deque(enumerate(itertools.chain(sampled, records), 1), maxlen=1).pop()
    features = decode_records([*sampled, last], path)
    shard = Shard(path, count, files.size(path), digest.hexdigest(), tfrecord.detect_compression(path))
    return RecordSet(
        shards=(shard,),
        max_seq_length=features["input_ids"].shape[1],
        max_predictions_per_seq=features["masked_lm_ids"].shape[1],
        has_next_sentence=bool(features["segment_ids"].any()),
        has_word_starts="word_starts" in features,
        largest_id=int(max(features["input_ids"].max(), features["masked_lm_ids"].max())),
    )


def _merge(parts: list[RecordSet], flag: str) -> RecordSet:
    first = next((part for part in parts if part.vocabulary), parts[0])
    for part in parts:
        if difference := _difference(first, part):
            raise BertsmithError(
                f"{flag} mixes records that cannot be used together: {first.shards[0].path} and "
                f"{part.shards[0].path} differ in {difference}. Leave one out, or make both alike."
            )
    return dataclasses.replace(
        first,
        shards=tuple(part.shards[0] for part in parts),
        has_word_starts=all(part.has_word_starts for part in parts),
        largest_id=max(part.largest_id for part in parts),
    )


def _difference(first: RecordSet, other: RecordSet) -> str | None:
    for name in ("max_seq_length", "max_predictions_per_seq", "has_next_sentence", "casing"):
        expected, found = getattr(first, name), getattr(other, name)
        if found is not None and found != expected:
            return f"{name.replace('has_next_sentence', 'next_sentence_prediction')} ({expected} and {found})"
    if first.vocabulary and other.vocabulary and first.vocabulary != other.vocabulary:
        return f"their vocabularies (of {len(first.vocabulary):,} and {len(other.vocabulary):,} tokens)"
    if first.vocabulary and other.largest_id > first.largest_id:
        return f"their vocabularies (of {len(first.vocabulary):,} tokens, and with id {other.largest_id:,})"
    return None
