"""`NAME.manifest.json`: what a set of shards holds and how it was made."""

import dataclasses
import functools
import os
import re
from typing import Any, NamedTuple

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.records.masking import MaskingOptions
from bertsmith.text.casing import Casing
from bertsmith.text.tokenizer import vocabulary_from_dict
from bertsmith.text.vocabulary import Vocabulary

SUFFIX = ".manifest.json"
HELD_OUT_SUFFIX = ".heldout"
FORMAT_VERSION = 2  # Only a manifest with a tokenizer.json needs it, so earlier releases read the others.
_MASKING = tuple(field.name for field in dataclasses.fields(MaskingOptions))
_REQUIRED_OPTIONS = ("max_seq_length", "next_sentence_prediction", *_MASKING)


@dataclasses.dataclass(frozen=True)
class Shard:
    path: str
    count: int
    size: int
    sha256: str
    compression: str  # "" or "GZIP"


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """The records of the text that was set aside: whole documents, or else the ends of long ones."""

    shard: Shard
    documents: int
    tokens: int
    has_whole_documents: bool


class CorpusFile(NamedTuple):
    path: str
    size: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    shards: tuple[Shard, ...]
    options: dict[str, Any]
    vocabulary: Vocabulary
    casing: Casing
    has_word_starts: bool
    versions: dict[str, str]
    corpus: tuple[CorpusFile, ...] = ()  # Older manifests do not say.
    held_out: HeldOut | None = None
    is_complete: bool = True  # False while shards are being renamed into place.
    obsolete: tuple[str, ...] = ()  # Paths of an earlier set's shards that are yet to be removed.

    @property
    def all_shards(self) -> tuple[Shard, ...]:
        """The shards for training, and the held-out one if there is one."""
        return (*self.shards, self.held_out.shard) if self.held_out else self.shards

    @functools.cached_property
    def shards_by_name(self) -> dict[str, Shard]:
        return {os.path.basename(shard.path): shard for shard in self.all_shards}

    @functools.cached_property
    def masking(self) -> MaskingOptions:
        return MaskingOptions(**{name: self.options[name] for name in _MASKING})

    def save(self, path: str) -> None:
        def described(shard: Shard) -> dict[str, Any]:
            return vars(shard) | {"path": os.path.basename(shard.path)}

        content = {
            "format_version": FORMAT_VERSION if self.vocabulary.own_casing else 1,
            "state": "complete" if self.is_complete else "renaming",
            "versions": self.versions,
            "options": self.options,
            "corpus": [file._asdict() for file in self.corpus],
            "casing": dataclasses.asdict(self.casing),
            "has_word_starts": self.has_word_starts,
            "shards": [described(shard) for shard in self.shards],
            "held_out": self.held_out and vars(self.held_out) | {"shard": described(self.held_out.shard)},
            "obsolete": [os.path.basename(path) for path in self.obsolete],
            "vocabulary": {"sha256": self.vocabulary.sha256, **self.vocabulary.to_dict()},
        }
        files.write_json(path, content)

    @classmethod
    def load(cls, path: str) -> "Manifest":
        def beside(name: str) -> str:
            # Obsolete shards get removed, so a manifest may name nothing outside its own folder.
            if os.path.basename(name) != name:
                raise ValueError(f"{name} is not in its folder")
            return os.path.join(os.path.dirname(path), name)

        def read_shard(described: dict[str, Any]) -> Shard:
            _check_counts(described["count"], described["size"])
            return dataclasses.replace(Shard(**described), path=beside(described["path"]))

        content = files.read_versioned_json(path, newest_version=FORMAT_VERSION)
        try:
            sha256 = content["vocabulary"].pop("sha256")
            if (vocabulary := vocabulary_from_dict(content["vocabulary"])).sha256 != sha256:
                raise ValueError("the vocabulary does not match its hash")
            _check_counts(content["options"]["max_seq_length"], content["options"]["max_predictions_per_seq"])
            held_out = None
            if described := content.get("held_out"):
                held_out = dataclasses.replace(HeldOut(**described), shard=read_shard(described["shard"]))
                _check_counts(held_out.documents, held_out.tokens)
            return cls(
                shards=tuple(map(read_shard, content["shards"])),
                held_out=held_out,
                options=content["options"] | {name: content["options"][name] for name in _REQUIRED_OPTIONS},
                vocabulary=vocabulary,
                casing=Casing(**content["casing"]),
                has_word_starts=content["has_word_starts"],
                versions=content["versions"],
                corpus=tuple(CorpusFile(str(f["path"]), int(f["size"])) for f in content.get("corpus", ())),
                is_complete=content["state"] == "complete",
                obsolete=tuple(map(beside, content["obsolete"])),
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise BertsmithError(
                f"{path} is damaged ({type(error).__name__}: {error}). "
                "Restore it, or remove it: records work without a manifest."
            ) from None


def _check_counts(*numbers: object) -> None:
    for number in numbers:
        if type(number) is not int or number < 1:
            raise ValueError(f"{number!r} is not a count or a length")


def shard_paths(output: str, num_shards: int | None) -> list[str]:
    if num_shards is None:
        return [output]
    return [f"{output}-{index:05}-of-{num_shards:05}" for index in range(num_shards)]


def output_of(shard_path: str) -> str:
    """NAME, given NAME-00003-of-00008, NAME.heldout or NAME itself."""
    return re.sub(rf"(-\d{{5}}-of-\d{{5}}|{re.escape(HELD_OUT_SUFFIX)})$", "", shard_path)
