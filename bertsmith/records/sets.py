"""Finds the record files that a pattern means, checks that they belong together, and describes them."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.records import tfrecord
from bertsmith.records.changes import Stamp, has_changed, stamp
from bertsmith.records.manifest import (
    HELD_OUT_SUFFIX,
    SUFFIX,
    CorpusFile,
    HeldOut,
    Manifest,
    Shard,
    output_of,
)
from bertsmith.records.masking import MaskingOptions
from bertsmith.records.schema import FEATURES, decode_records, stored_names
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

LEAST_SHARE = 1e-4  # Of a mixture's rows. Shares are rounded to multiples of it.
_SAMPLED_RECORDS, _LEAST_SAMPLED_A_FILE = 2000, 8
_BYTES_WORTH_A_NOTE = 1 << 28


@dataclasses.dataclass(frozen=True)
class RecordSource:
    """The output that a shard belongs to. Two are equal if their records are masked in the same way."""

    name: str = dataclasses.field(compare=False)
    masking: MaskingOptions | None  # None if no manifest says.
    has_word_starts: bool
    has_pairs: bool = dataclasses.field(default=True, compare=False)
    corpus: tuple[CorpusFile, ...] = dataclasses.field(default=(), compare=False)
    passes: int = dataclasses.field(default=10, compare=False)  # Over the text. This is the usual number.
    held_out: HeldOut | None = dataclasses.field(default=None, compare=False)


class Entry(NamedTuple):
    """One entry of the comma list that the records were opened by."""

    name: str
    label: str  # Short, unlike the others', and fit for the name of a metric.
    shards: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordSet:
    """Without a manifest, `vocabulary` and `casing` are None, and the rest comes from a sample."""

    shards: tuple[Shard, ...]
    sources: dict[str, RecordSource]  # By the shard's path.
    stamps: dict[str, Stamp | None] = dataclasses.field(compare=False)  # Likewise.
    stored_names: dict[str, str]  # The features that the records have, and their names there.
    max_seq_length: int
    max_predictions_per_seq: int  # 0 if they have no features for masks.
    has_masks: bool
    has_next_sentence: bool  # In any of them.
    largest_id: int
    vocabulary: Vocabulary | None = None
    casing: Casing | None = None
    missing: tuple[str, ...] = ()  # Shards that a manifest lists, and that do not exist.
    entries: tuple[Entry, ...] = ()  # In the order of `shards`.

    @property
    def count(self) -> int:
        return sum(shard.count for shard in self.shards)

    @property
    def corpus(self) -> list[CorpusFile]:
        """The text files that the manifests name."""
        outputs = {source.name: source.corpus for source in self.sources.values()}
        return list(dict.fromkeys(itertools.chain.from_iterable(outputs.values())))

    @property
    def listed_held_out(self) -> list[HeldOut]:
        """The held-out parts that the manifests list, whether or not their files exist."""
        return list(dict.fromkeys(source.held_out for source in self.sources.values() if source.held_out))

    @property
    def pairings(self) -> set[bool]:
        """True if some shards have sentence pairs, and False if some have none."""
        return {self.sources[shard.path].has_pairs for shard in self.shards}

    @property
    def passes(self) -> float:
        """How many times the records hold their text."""
        return self.count / sum(shard.count / self.sources[shard.path].passes for shard in self.shards)

    def split(self) -> list["RecordSet"]:
        """A set for each entry."""
        shards = iter(self.shards)
        return [
            dataclasses.replace(self, shards=tuple(itertools.islice(shards, entry.shards)), entries=(entry,))
            for entry in self.entries
        ]

    def held_out_parts(self, shares: Sequence[float] = ()) -> "RecordSet | None":
        """Returns the records that `create-data` set aside, with an entry for each entry that has some.

        An entry whose share of training is 0 is left out.
        """
        sources: dict[str, RecordSource] = {}
        shards: list[Shard] = []
        entries = []
        seen_digests = {shard.sha256 for shard in self.shards}
        for part in itertools.compress(self.split(), shares or itertools.repeat(True)):
            shards_before = len(shards)
            for source in (self.sources[each.path] for each in part.shards):
                shard = source.held_out.shard if source.held_out else None
                # The outputs of one job each have a copy of the same held-out records.
                if shard and shard.sha256 not in seen_digests:
                    _check_held_out(shard, source.name)
                    seen_digests.add(shard.sha256)
                    shards.append(shard)
                    sources[shard.path] = source
            if len(shards) > shards_before:
                entries.append(part.entries[0]._replace(shards=len(shards) - shards_before))
        if not shards:
            return None
        return dataclasses.replace(
            self,
            shards=tuple(shards),
            sources=sources,
            stamps={shard.path: stamp(shard.path) for shard in shards},
            has_next_sentence=self.has_next_sentence and any(each.has_pairs for each in sources.values()),
            entries=tuple(entries),
        )

    def sample(self, count: int) -> "RecordSet":
        """Returns at most `count` records for evaluation, as a set whose shards have lower counts.

        Entries get equal parts where they can, so that a small one is measured as well as a large one.
        Records are shuffled when they are made, so a shard's first ones are a fair sample of it.
        """
        parts = self.split()
        shards: list[Shard] = []
        entries = []
        for part, wanted in zip(parts, _equal_parts(count, [part.count for part in parts]), strict=True):
            ends = itertools.accumulate((shard.count for shard in part.shards), initial=0)
            sampled_ends = [end * wanted // max(part.count, 1) for end in ends]
            own = [
                dataclasses.replace(shard, count=stop - start)
                for shard, (start, stop) in zip(part.shards, itertools.pairwise(sampled_ends), strict=True)
                if stop > start
            ]
            shards += own
            entries.append(part.entries[0]._replace(shards=len(own)))
        return dataclasses.replace(self, shards=tuple(shards), entries=tuple(entries))

    def check_lengths(self, **lengths: int | None) -> None:
        for name, given in lengths.items():
            if getattr(self, name) and given not in (None, getattr(self, name)):
                raise BertsmithError(
                    f"--{name} is {given}, but the records in {self.shards[0].path} have "
                    f"{getattr(self, name)}. Leave the flag out: it is read from the records."
                )

    def check_complete(self) -> None:
        if self.missing:
            raise BertsmithError(
                f"{len(self.missing)} shard(s) that a manifest lists are missing, such as {self.missing[0]}. "
                "Restore them. To do without, remove the manifest and give --vocab_file."
            )

    def check_masks(self, fix: str) -> None:
        if not self.has_masks:
            raise BertsmithError(f"Nothing is masked in the records of {self.shards[0].path}. {fix}")

    def check_unchanged(self, shard: Shard) -> None:
        if has_changed(shard, self.stamps):
            raise BertsmithError(
                f"{shard.path} was changed or removed while the run was reading it. The run's checkpoints "
                "are kept. Put the records back and run the same command, or start a new run on the new ones."
            )

    @property
    def fingerprint(self) -> str:
        """Depends on the shards' bytes and their order, and not on their names."""
        return hashlib.sha256("".join(shard.sha256 for shard in self.shards).encode()).hexdigest()[:16]


def _equal_parts(total: int, limits: list[int]) -> list[int]:
    """Divides `total` as evenly as the limits allow. What a small limit leaves goes to the others."""
    parts = [0] * len(limits)
    smallest_first = sorted(range(len(limits)), key=limits.__getitem__)
    for done, index in enumerate(smallest_first):
        parts[index] = min(limits[index], total // (len(limits) - done))
        total -= parts[index]
    return parts


def _check_held_out(shard: Shard, output: str) -> None:
    if not files.exists(shard.path) or files.size(shard.path) != shard.size:
        raise BertsmithError(
            f"{shard.path}, the held-out part that {output}{SUFFIX} lists, is missing or has been changed. "
            "Copy it again. To train without it, give --eval_file='' and a --learning_rate."
        )


def open_records(patterns: str, *, flag: str = "--input_file") -> RecordSet:
    """Takes a comma list of files, globs, folders and the NAMEs of sharded outputs."""
    manifest_of = functools.cache(_complete_manifest)
    names = files.split_list(patterns)
    found = [list(_find_shards(name, flag, manifest_of)) for name in names]
    if not (paths := list(itertools.chain.from_iterable(found))):
        raise BertsmithError(f"{flag}: there are no record files in '{patterns}'. Check the path.")
    sample = max(_SAMPLED_RECORDS // len(paths), _LEAST_SAMPLED_A_FILE)
    parts, manifests = [], {}
    for path in paths:
        output = _output_with(path, manifest_of)
        if manifest := manifest_of(output):
            parts.append(_from_manifest(path, manifest, output))
            manifests[output] = manifest
        else:
            parts.append(_from_records(path, sample))

    listed = {shard.path for manifest in manifests.values() for shard in manifest.shards}
    missing = tuple(sorted(path for path in listed.difference(paths) if not files.exists(path)))
    entries = tuple(map(Entry, names, _labels(names), map(len, found)))
    return dataclasses.replace(_merge(parts, flag), missing=missing, entries=entries)


def _output_with(path: str, manifest_of: Callable[[str], Manifest | None]) -> str:
    """Returns the NAME whose manifest would list a file. A user's own file may also end in .heldout."""
    is_own_output = path.endswith(HELD_OUT_SUFFIX) and not _is_held_out(path, manifest_of)
    return path if is_own_output or files.exists(path + SUFFIX) else output_of(path)


def _labels(names: list[str]) -> list[str]:
    """The parts of each path in which they differ: a/wiki/test and a/news/test are `wiki` and `news`."""
    paths = [re.findall(r"[^/]+", name) for name in names]
    shared = set(paths[0]).intersection(*paths) if len(paths) > 1 else set()
    labels = [re.sub(r"[^\w.-]+", "_", "_".join(p for p in path if p not in shared)) for path in paths]
    is_clear = all(labels) and len(set(labels)) == len(labels)
    return labels if is_clear else [f"entry_{number}" for number in range(1, len(names) + 1)]


def _find_shards(pattern: str, flag: str, manifest_of: Callable[[str], Manifest | None]) -> Iterator[str]:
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
        elif path != pattern and _is_held_out(path, manifest_of):
            continue  # A folder or a glob must not bring the held-out text into training.
        elif not is_hidden and not files.is_dir(path):
            yield path


def _is_held_out(path: str, manifest_of: Callable[[str], Manifest | None]) -> bool:
    if not path.endswith(HELD_OUT_SUFFIX) or files.exists(path + SUFFIX):
        return False
    manifest = manifest_of(output_of(path))
    return bool(manifest and manifest.held_out)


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


def _from_manifest(path: str, manifest: Manifest, output: str) -> RecordSet:
    shard, manifest_path = manifest.shards_by_name.get(os.path.basename(path)), output + SUFFIX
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
    has_pairs, passes = manifest.options["next_sentence_prediction"], manifest.options.get("dupe_factor")
    source = RecordSource(
        output,
        manifest.masking,
        manifest.has_word_starts,
        has_pairs,
        manifest.corpus,
        passes or RecordSource.passes,
        manifest.held_out,
    )
    return RecordSet(
        shards=(dataclasses.replace(shard, path=path),),
        sources={path: source},
        stamps={path: stamp(path)},
        stored_names={name: name for name in FEATURES},
        max_seq_length=manifest.options["max_seq_length"],
        max_predictions_per_seq=manifest.options["max_predictions_per_seq"],
        has_masks=True,
        has_next_sentence=has_pairs,
        largest_id=len(manifest.vocabulary) - 1,
        vocabulary=manifest.vocabulary,
        casing=manifest.casing,
    )


def _from_records(path: str, sample: int) -> RecordSet:
    if files.size(path) > _BYTES_WORTH_A_NOTE:
        logger.info(f"Counting the records in {path}, which has no manifest.")
    digest, stamps = hashlib.sha256(), {path: stamp(path)}
    records = tfrecord.read_records(path, digest=digest)
    sampled = list(itertools.islice(records, sample))
    # The last record is sampled too, since files of different shapes are sometimes joined with `cat`.
    count, last = collections.deque(enumerate(itertools.chain(sampled, records), 1), maxlen=1).pop()
    features, names = decode_records([*sampled, last], path), stored_names(last, path)
    shard = Shard(path, count, files.size(path), digest.hexdigest(), tfrecord.detect_compression(path))
    has_pairs = "next_sentence_labels" in names and bool(features["segment_ids"].any())
    return RecordSet(
        shards=(shard,),
        sources={path: RecordSource(output_of(path), None, "word_starts" in features, has_pairs)},
        stamps=stamps,
        stored_names=names,
        max_seq_length=features["input_ids"].shape[1],
        max_predictions_per_seq=features["masked_lm_ids"].shape[1],
        has_masks=bool(features["masked_lm_weights"].any()),
        has_next_sentence=has_pairs,
        largest_id=int(max(features["input_ids"].max(), features["masked_lm_ids"].max(initial=0))),
    )


def _merge(parts: list[RecordSet], flag: str) -> RecordSet:
    first = next((part for part in parts if part.vocabulary), parts[0])
    for part in parts:
        if difference := _difference(first, part):
            raise BertsmithError(
                f"{flag} mixes records that cannot be used together: {first.shards[0].path} and "
                f"{part.shards[0].path} differ in {difference}. Leave one out, or make both alike."
            )
    # Records without a manifest do not say how they were masked, so they follow the first that does.
    known = first.sources[first.shards[0].path].masking
    sources = {path: source for part in parts for path, source in part.sources.items()}
    return dataclasses.replace(
        first,
        shards=tuple(part.shards[0] for part in parts),
        sources={path: dataclasses.replace(s, masking=s.masking or known) for path, s in sources.items()},
        stamps={path: each for part in parts for path, each in part.stamps.items()},
        has_next_sentence=any(part.has_next_sentence for part in parts),
        has_masks=any(part.has_masks for part in parts),
        largest_id=max(part.largest_id for part in parts),
    )


def _difference(first: RecordSet, other: RecordSet) -> str | None:
    if unshared := {*first.stored_names.values()} ^ {*other.stored_names.values()}:
        return f"their features (only one has {', '.join(sorted(unshared))})"
    for name in ("max_seq_length", "max_predictions_per_seq", "casing"):
        expected, found = getattr(first, name), getattr(other, name)
        if found is not None and found != expected:
            return f"{name} ({expected} and {found})"
    if first.vocabulary and other.vocabulary and first.vocabulary != other.vocabulary:
        return f"their vocabularies (of {len(first.vocabulary):,} and {len(other.vocabulary):,} tokens)"
    if first.vocabulary and other.largest_id > first.largest_id:
        return f"their vocabularies (of {len(first.vocabulary):,} tokens, and with id {other.largest_id:,})"
    return None
