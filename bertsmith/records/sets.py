"""A set of shards that are trained on or evaluated together.

`open_records` makes one: `finding.py` finds its shards, and `shard_facts.py` says what each holds.
"""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.files import Stamp, stamp
from bertsmith.records import shard_facts
from bertsmith.records.changes import has_changed
from bertsmith.records.finding import ShardFinder
from bertsmith.records.manifest import SUFFIX, CorpusFile, HeldOut, Manifest, Shard
from bertsmith.records.shard_facts import RecordSource, ShardFacts
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import Vocabulary

# This is the smallest share of a mixture's rows. Shares are rounded to multiples of it.
LEAST_SHARE = 1e-4
# Shards without a manifest are described from about this many records in all.
_SAMPLED_RECORDS = 2000
_MIN_SAMPLED_PER_SHARD = 8


class Entry(NamedTuple):
    """One entry of the comma list that the records were opened by."""

    name: str
    label: str  # It is short, unlike the other entries', and fit for the name of a metric.
    shards: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordSet:
    """Shards whose records have the same features, lengths and vocabulary.

    Without a manifest, `vocabulary` and `casing` are None, and the rest comes from a sample.
    """

    shards: tuple[Shard, ...]
    sources: dict[str, RecordSource]  # By the shard's path.
    stamps: dict[str, Stamp | None] = dataclasses.field(compare=False)  # By the shard's path.
    # TensorFlow keeps only the text of an error in its input, so the feed notes failed requests here.
    read_failures: list[OSError] = dataclasses.field(default_factory=list, compare=False)
    stored_names: dict[str, str]  # The features that the records have, and their names there.
    max_seq_length: int
    max_predictions_per_seq: int  # It is 0 if they have no features for masks.
    has_masks: bool
    has_next_sentence: bool  # Whether any of them are sentence pairs.
    largest_id: int
    vocabulary: Vocabulary | None = None
    casing: Casing | None = None
    missing: tuple[str, ...] = ()  # The shards that a manifest lists, and that do not exist.
    entries: tuple[Entry, ...] = ()  # They are in the order of `shards`.

    @property
    def count(self) -> int:
        """Returns the number of records."""
        return sum(shard.count for shard in self.shards)

    @property
    def fingerprint(self) -> str:
        """Returns a digest that depends on the shards' bytes and their order, and not on their names."""
        return hashlib.sha256("".join(shard.sha256 for shard in self.shards).encode()).hexdigest()[:16]

    @property
    def corpus(self) -> list[CorpusFile]:
        """Returns the text files that the manifests name, each once."""
        corpus_by_output = {source.name: source.corpus for source in self.sources.values()}
        return list(dict.fromkeys(itertools.chain.from_iterable(corpus_by_output.values())))

    @property
    def listed_held_out(self) -> list[HeldOut]:
        """Returns the held-out parts that the manifests list, whether or not their files exist."""
        return list(dict.fromkeys(source.held_out for source in self.sources.values() if source.held_out))

    @property
    def has_paired_shards(self) -> bool:
        return any(self.sources[shard.path].has_pairs for shard in self.shards)

    @property
    def has_unpaired_shards(self) -> bool:
        return not all(self.sources[shard.path].has_pairs for shard in self.shards)

    @property
    def passes(self) -> float:
        """Returns how many times the records hold their text."""
        records_per_pass = sum(shard.count / self.sources[shard.path].passes for shard in self.shards)
        return self.count / records_per_pass

    def split(self) -> list["RecordSet"]:
        """Returns a set for each entry."""
        parts = []
        first = 0
        for entry in self.entries:
            own_shards = self.shards[first : first + entry.shards]
            parts.append(dataclasses.replace(self, shards=own_shards, entries=(entry,)))
            first += entry.shards
        return parts

    def held_out_parts(self, shares: Sequence[float] = ()) -> "RecordSet | None":
        """Returns the records that `create-data` set aside, with an entry for each entry that has some.

        An entry whose share of training is 0 is left out.
        """
        parts = self.split()
        if shares:
            parts = [part for part, share in zip(parts, shares, strict=False) if share]
        shards: list[Shard] = []
        sources: dict[str, RecordSource] = {}
        entries = []
        seen_digests = {shard.sha256 for shard in self.shards}
        for part in parts:
            own_shards = []
            for training_shard in part.shards:
                source = self.sources[training_shard.path]
                # The outputs of one job each have a copy of the same held-out records.
                if source.held_out is None or source.held_out.shard.sha256 in seen_digests:
                    continue
                shard = source.held_out.shard
                _check_held_out(shard, source.name)
                seen_digests.add(shard.sha256)
                own_shards.append(shard)
                sources[shard.path] = source
            if own_shards:
                shards += own_shards
                entries.append(part.entries[0]._replace(shards=len(own_shards)))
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
            edges = itertools.accumulate((shard.count for shard in part.shards), initial=0)
            sampled_edges = [edge * wanted // max(part.count, 1) for edge in edges]
            own_shards = [
                dataclasses.replace(shard, count=stop - start)
                for shard, (start, stop) in zip(part.shards, itertools.pairwise(sampled_edges), strict=True)
                if stop > start
            ]
            shards += own_shards
            entries.append(part.entries[0]._replace(shards=len(own_shards)))
        return dataclasses.replace(self, shards=tuple(shards), entries=tuple(entries))

    def check_lengths(
        self, *, max_seq_length: int | None = None, max_predictions_per_seq: int | None = None
    ) -> None:
        """Refuses a length that was given, and is not that of the records."""
        for flag, given, actual in [
            ("--max_seq_length", max_seq_length, self.max_seq_length),
            ("--max_predictions_per_seq", max_predictions_per_seq, self.max_predictions_per_seq),
        ]:
            if actual and given is not None and given != actual:
                raise BertsmithError(
                    f"{flag} is {given}, but the records in {self.shards[0].path} have {actual}. "
                    "Leave the flag out: it is read from the records."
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


def _equal_parts(total: int, limits: list[int]) -> list[int]:
    """Divides `total` as evenly as the limits allow. What a small limit leaves goes to the others."""
    parts = [0] * len(limits)
    smallest_first = sorted(range(len(limits)), key=lambda index: limits[index])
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


@files.listing_once()
def open_records(patterns: str, *, flag: str = "--input_file") -> RecordSet:
    """Returns the records in a comma list of files, globs, folders and the NAMEs of sharded outputs."""
    finder = ShardFinder(flag)
    names = files.split_list(files.as_path_list(patterns))
    paths_by_entry = [finder.find(name) for name in names]
    paths = list(itertools.chain.from_iterable(paths_by_entry))
    if not paths:
        raise BertsmithError(f"{flag}: there are no record files in '{patterns}'. Check the path.")

    sample_size = max(_SAMPLED_RECORDS // len(paths), _MIN_SAMPLED_PER_SHARD)
    facts = []
    manifests: dict[str, Manifest] = {}
    for path in paths:
        output = finder.output_with(path)
        manifest = finder.manifest_of(output)
        if manifest:
            facts.append(shard_facts.from_manifest(path, manifest, output))
            manifests[output] = manifest
        else:
            facts.append(shard_facts.from_records(path, sample_size))

    listed = {shard.path for manifest in manifests.values() for shard in manifest.shards}
    missing = sorted(path for path in listed.difference(paths) if not files.exists(path))
    entries = [
        Entry(name, label, len(own_paths))
        for name, label, own_paths in zip(names, _labels(names), paths_by_entry, strict=True)
    ]
    return dataclasses.replace(_combine(facts, flag), missing=tuple(missing), entries=tuple(entries))


def _labels(names: list[str]) -> list[str]:
    """Returns the parts of each path in which they differ: a/wiki/test and a/news/test give wiki and news."""
    split_paths = [re.findall(r"[^/]+", name) for name in names]
    shared = set(split_paths[0]).intersection(*split_paths) if len(names) > 1 else set()
    labels = []
    for parts in split_paths:
        own_parts = "_".join(part for part in parts if part not in shared)
        labels.append(re.sub(r"[^\w.-]+", "_", own_parts))
    if all(labels) and len(set(labels)) == len(labels):
        return labels
    return [f"entry_{number}" for number in range(1, len(names) + 1)]


def _combine(facts: list[ShardFacts], flag: str) -> RecordSet:
    """Returns the set of these shards, or refuses them if they do not belong together."""
    # The first shard that has a manifest speaks for the set, since it says the most.
    reference = next((each for each in facts if each.vocabulary), facts[0])
    sources = {}
    for each in facts:
        difference = shard_facts.difference(reference, each)
        if difference:
            raise BertsmithError(
                f"{flag} mixes records that cannot be used together: {reference.shard.path} and "
                f"{each.shard.path} differ in {difference}. Leave one out, or make both alike."
            )
        masking = each.source.masking or reference.source.masking
        sources[each.shard.path] = dataclasses.replace(each.source, masking=masking)
    return RecordSet(
        shards=tuple(each.shard for each in facts),
        sources=sources,
        stamps={each.shard.path: each.stamp for each in facts},
        stored_names=reference.stored_names,
        max_seq_length=reference.max_seq_length,
        max_predictions_per_seq=reference.max_predictions_per_seq,
        has_masks=any(each.has_masks for each in facts),
        has_next_sentence=any(each.source.has_pairs for each in facts),
        largest_id=max(each.largest_id for each in facts),
        vocabulary=reference.vocabulary,
        casing=reference.casing,
    )
