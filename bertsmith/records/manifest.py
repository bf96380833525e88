"""`NAME.manifest.json` says what a set of shards holds and how it was made."""

import dataclasses
import functools
import os
import re
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import upgrades
from bertsmith.records.masking import MaskingOptions
from bertsmith.text.casing import Casing
from bertsmith.text.tokenizer import vocabulary_from_dict
from bertsmith.text.vocabulary import Vocabulary

SUFFIX = ".manifest.json"
HELD_OUT_SUFFIX = ".heldout"
# Only a manifest that holds a tokenizer.json needs version 2. Any other is written as version 1.
FORMAT_VERSION = 2

_Positive = Annotated[int, msgspec.Meta(ge=1)]


@dataclasses.dataclass(frozen=True)
class Shard:
    """A file of records."""

    path: str
    count: _Positive
    size: _Positive
    sha256: str
    compression: str  # It is "" or "GZIP", as `tf.data.TFRecordDataset` names them.


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """The records of the text that was set aside: whole documents, or else the ends of long ones."""

    shard: Shard
    documents: _Positive
    tokens: _Positive
    has_whole_documents: bool


class CorpusFile(NamedTuple):
    path: str
    size: int


class Recipe(msgspec.Struct, frozen=True):
    """Those of a manifest's options that a reader of its records needs."""

    max_seq_length: _Positive
    dupe_factor: _Positive
    next_sentence_prediction: bool
    masked_lm_prob: float
    max_predictions_per_seq: _Positive
    mask_token_prob: float
    random_token_prob: float
    do_whole_word_mask: bool
    max_ngram_size: _Positive


class _StoredCorpusFile(msgspec.Struct):
    path: str
    size: int


class _StoredManifest(msgspec.Struct):
    """What the file must hold. It names shards without their folder, so that a set can be moved."""

    state: Literal["complete", "renaming"]
    versions: dict[str, str]
    options: Recipe
    corpus: list[_StoredCorpusFile]
    casing: Casing
    has_word_starts: bool
    shards: list[Shard]
    held_out: HeldOut | None
    obsolete: list[str]
    vocabulary: dict[str, Any]  # It has the vocabulary's hash, and the arguments that make it.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    shards: tuple[Shard, ...]
    options: dict[str, Any]  # All those of `create-data` on which the records depend.
    vocabulary: Vocabulary
    casing: Casing
    has_word_starts: bool
    versions: dict[str, str]
    corpus: tuple[CorpusFile, ...]
    held_out: HeldOut | None
    is_complete: bool = True  # It is false while shards are being renamed into place.
    obsolete: tuple[str, ...] = ()  # The paths of an earlier set's shards that are yet to be removed.

    @property
    def all_shards(self) -> tuple[Shard, ...]:
        """Returns the shards for training, and the held-out one if there is one."""
        return (*self.shards, self.held_out.shard) if self.held_out else self.shards

    @functools.cached_property
    def shards_by_name(self) -> dict[str, Shard]:
        return {os.path.basename(shard.path): shard for shard in self.all_shards}

    @functools.cached_property
    def recipe(self) -> Recipe:
        return msgspec.convert(self.options, Recipe)

    @functools.cached_property
    def masking(self) -> MaskingOptions:
        return MaskingOptions(
            masked_lm_prob=self.recipe.masked_lm_prob,
            max_predictions_per_seq=self.recipe.max_predictions_per_seq,
            mask_token_prob=self.recipe.mask_token_prob,
            random_token_prob=self.recipe.random_token_prob,
            do_whole_word_mask=self.recipe.do_whole_word_mask,
            max_ngram_size=self.recipe.max_ngram_size,
        )

    def save(self, path: str) -> None:
        def without_folder(shard: Shard) -> Shard:
            return dataclasses.replace(shard, path=os.path.basename(shard.path))

        held_out = None
        if self.held_out:
            held_out = dataclasses.replace(self.held_out, shard=without_folder(self.held_out.shard))
        content = {
            "format_version": FORMAT_VERSION if self.vocabulary.own_casing else 1,
            "state": "complete" if self.is_complete else "renaming",
            "versions": self.versions,
            "options": self.options,
            "corpus": [file._asdict() for file in self.corpus],
            "casing": dataclasses.asdict(self.casing),
            "has_word_starts": self.has_word_starts,
            "shards": [dataclasses.asdict(without_folder(shard)) for shard in self.shards],
            "held_out": dataclasses.asdict(held_out) if held_out else None,
            "obsolete": [os.path.basename(shard_path) for shard_path in self.obsolete],
            "vocabulary": {"sha256": self.vocabulary.sha256, **self.vocabulary.to_dict()},
        }
        files.write_json(path, content)

    @classmethod
    def load(cls, path: str) -> "Manifest":
        content = upgrades.manifest(files.read_versioned_json(path, newest_version=FORMAT_VERSION))
        try:
            return cls._from_content(content, folder=os.path.dirname(path))
        except (ValueError, msgspec.ValidationError) as error:
            raise BertsmithError(
                f"{path} is damaged ({error}). Restore it, or remove it: records work without a manifest."
            ) from None

    @classmethod
    def _from_content(cls, content: dict[str, Any], folder: str) -> "Manifest":
        def in_folder(name: str) -> str:
            # Obsolete shards get removed, so a manifest may name nothing outside its own folder.
            if os.path.basename(name) != name:
                raise ValueError(f"{name} is not in its folder")
            return os.path.join(folder, name)

        def with_folder(shard: Shard) -> Shard:
            return dataclasses.replace(shard, path=in_folder(shard.path))

        stored = msgspec.convert(content, _StoredManifest)
        held_out = None
        if stored.held_out:
            held_out = dataclasses.replace(stored.held_out, shard=with_folder(stored.held_out.shard))
        return cls(
            shards=tuple(map(with_folder, stored.shards)),
            held_out=held_out,
            options=content["options"],
            vocabulary=_checked_vocabulary(stored.vocabulary),
            casing=stored.casing,
            has_word_starts=stored.has_word_starts,
            versions=stored.versions,
            corpus=tuple(CorpusFile(file.path, file.size) for file in stored.corpus),
            is_complete=stored.state == "complete",
            obsolete=tuple(map(in_folder, stored.obsolete)),
        )


def _checked_vocabulary(stored: dict[str, Any]) -> Vocabulary:
    arguments = dict(stored)
    sha256 = arguments.pop("sha256", None)
    try:
        vocabulary = vocabulary_from_dict(arguments)
        is_intact = vocabulary.sha256 == sha256
    except (AttributeError, KeyError, TypeError) as error:  # Each kind of vocabulary has its own arguments.
        raise ValueError(f"its vocabulary cannot be read: {error}") from None
    if not is_intact:
        raise ValueError("the vocabulary does not match its hash")
    return vocabulary


def shard_paths(output: str, num_shards: int | None) -> list[str]:
    """Returns the paths of an output's shards. Without `num_shards`, the only one has the output's name."""
    if num_shards is None:
        return [output]
    return [f"{output}-{index:05}-of-{num_shards:05}" for index in range(num_shards)]


def output_of(shard_path: str) -> str:
    """Returns NAME, given NAME-00003-of-00008, NAME.heldout or NAME itself."""
    return re.sub(rf"(-\d{{5}}-of-\d{{5}}|{re.escape(HELD_OUT_SUFFIX)})$", "", shard_path)
