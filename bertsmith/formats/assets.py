"""What lies beside a model's weights: `bert_config.json`, the tokenizer, and `bertsmith.json`."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, get_args

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import tokenizer_files
from bertsmith.formats.model_folder import fetch_from, find_file, read_object, read_object_if_sound
from bertsmith.formats.sentence_transformers import SentenceModules, read_modules
from bertsmith.formats.tokenizer_files import SETTINGS_FILE, TOKENIZER_FILE, VOCAB_FILE
from bertsmith.model.architecture import Architecture
from bertsmith.model.config_files import read_config
from bertsmith.model.task_heads import TaskInfo, TaskName
from bertsmith.text.casing import Casing, casing_from_json, guess_casing
from bertsmith.text.tokenizer import Tokenizer, tokenizer_for
from bertsmith.text.vocabulary import MAX_WORD_CHARACTERS, Vocabulary

CONFIG_FILE = "bert_config.json"
NOTES_FILE = "bertsmith.json"
DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob")

_FORMAT_VERSION = 1
_FREE_TO_CHANGE = {*DROPOUTS, "initializer_range"}  # Trained weights mean the same whatever these are.


@dataclasses.dataclass(frozen=True)
class Assets:
    """All that describes a model but for its weights. Each part is None where it is not known."""

    config: Architecture | None
    vocabulary: Vocabulary | None
    casing: Casing | None
    task: TaskInfo | None = None
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)  # The model card lists these.
    modules: SentenceModules | None = None  # Only a run that trains vectors has these.

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        assert self.vocabulary
        return tokenizer_for(self.vocabulary, self.casing or guess_casing(self.vocabulary))

    @classmethod
    def load(cls, folder: str, *, config_file: str | None = None) -> "Assets":
        """Reads whichever of the files the folder holds. `config_file` stands in for its own config."""
        config_path = config_file or find_file(folder, CONFIG_FILE)
        config = _read_config_for(folder, config_path) if config_path else None
        vocabulary = read_vocabulary(folder)
        notes = cls.load_notes(folder)

        modules = None
        if config and notes.task and notes.task.name == "embed":
            modules = read_modules(folder, fetch_from(folder), name=folder, width=config.hidden_size)
            if modules is None:
                raise BertsmithError(f"{folder} lacks the modules.json that its vectors need. Restore it.")
        return dataclasses.replace(notes, config=config, vocabulary=vocabulary, modules=modules)

    @classmethod
    def load_notes(cls, folder: str) -> "Assets":
        """Reads `bertsmith.json` alone, if it is there. That has the casing, the task and the facts."""
        path = find_file(folder, NOTES_FILE)
        notes = files.read_versioned_json(path, newest_version=_FORMAT_VERSION) if path else {}
        try:
            casing = casing_from_json(notes["casing"]) if notes.get("casing") else None
            task = _task_from_json(**notes["task"]) if notes.get("task") else None
            facts = dict(notes.get("facts", {}))
        except (AttributeError, TypeError, ValueError) as error:
            raise BertsmithError(f"{path} is damaged ({error}). Restore it, or delete it.") from None
        return cls(config=None, vocabulary=None, casing=casing, task=task, facts=facts)

    def save(self, folder: str) -> list[str]:
        """Writes the notes and each file whose meaning has changed, and returns the names of the latter."""
        changed = self.changed_files(folder)
        if self.config and CONFIG_FILE in changed:
            files.write_text(os.path.join(folder, CONFIG_FILE), self.config.to_json_string())
        if self.vocabulary and VOCAB_FILE in changed:
            self.vocabulary.save(os.path.join(folder, VOCAB_FILE))
        if self.vocabulary and TOKENIZER_FILE in changed:
            tokenizer_files.write(folder, self.vocabulary, self.vocabulary.own_casing, has_segments=True)
        if self.modules and any(name in changed for name in self.modules.contents):
            self.modules.write(folder)
        files.write_json(os.path.join(folder, NOTES_FILE), self._notes())
        return changed

    def _notes(self) -> dict[str, Any]:
        notes = {
            "format_version": _FORMAT_VERSION,
            "casing": dataclasses.asdict(self.casing) if self.casing else None,
            "task": dataclasses.asdict(self.task) if self.task else None,
            "facts": self.facts,
        }
        if self.vocabulary and self.vocabulary.longest_word != MAX_WORD_CHARACTERS:
            notes["longest_word"] = self.vocabulary.longest_word
        return notes

    def changed_files(self, folder: str) -> list[str]:
        """Returns the names of the files, other than the notes, that `save` would write or replace."""

        def differs(name: str, read: Callable[[str], object], expected: object) -> bool:
            try:
                return read(os.path.join(folder, name)) != expected
            except (BertsmithError, FileNotFoundError):
                return True

        changed = []
        if self.config and differs(CONFIG_FILE, functools.partial(_read_config_for, folder), self.config):
            changed.append(CONFIG_FILE)
        if self.modules:
            for name, content in self.modules.contents.items():
                if differs(name, files.read_bytes, content):
                    changed.append(name)
        if self.vocabulary and self.vocabulary.own_casing:
            if differs(TOKENIZER_FILE, tokenizer_files.read_json_file, self.vocabulary):
                changed += [TOKENIZER_FILE, SETTINGS_FILE]
        elif self.vocabulary and differs(VOCAB_FILE, Vocabulary.load, self.vocabulary):
            changed.append(VOCAB_FILE)
        return changed

    def settings(self) -> dict[str, Any]:
        """Returns the settings that a run's result depends on, and that may change while it is unfinished."""
        settings: dict[str, Any] = {}
        if self.config:
            settings |= {name: getattr(self.config, name) for name in DROPOUTS}
        if self.task:
            settings |= self.task.settings
        return settings

    def differences_from(self, saved: "Assets") -> list[str]:
        """Returns what keeps this model from continuing the `saved` one's run, even if the shapes agree."""
        differences = []
        if saved.config and self.config:
            differences += _config_differences(saved.config, self.config)
        if saved.vocabulary and self.vocabulary and saved.vocabulary != self.vocabulary:
            differences.append("another vocabulary")
        if _name_and_labels(saved.task) != _name_and_labels(self.task):
            differences.append("another task or other labels")
        return differences


def read_vocabulary(folder: str, *, name: str | None = None) -> Vocabulary | None:
    """Returns the vocabulary of the model in a folder, if it has one. Errors call the model `name`."""
    notes = read_object(folder, NOTES_FILE)
    longest_word = notes.get("longest_word", MAX_WORD_CHARACTERS) if notes else None
    return tokenizer_files.read_vocabulary(folder, name=name or folder or ".", longest_word=longest_word)


def _read_config_for(folder: str, path: str) -> Architecture:
    """Reads the config at `path` for the model in `folder`. It may stand in for a damaged one there."""
    return read_config(path, stored=read_object_if_sound(folder, CONFIG_FILE))


def _task_from_json(name: TaskName, labels: list[str], settings: dict[str, Any]) -> TaskInfo:
    if name not in get_args(TaskName):
        raise ValueError(f"there is no task {name}")
    return TaskInfo(name, tuple(labels), dict(settings))


def _config_differences(saved: Architecture, current: Architecture) -> list[str]:
    if type(saved) is not type(current):
        return [f"the architecture {saved.MODEL_TYPE}"]
    differences = []
    for name, saved_value in dataclasses.asdict(saved).items():
        current_value = getattr(current, name)
        if saved_value != current_value and name not in _FREE_TO_CHANGE:
            differences.append(f"{name} {saved_value}, not {current_value}")
    return differences


def _name_and_labels(task: TaskInfo | None) -> tuple[str, tuple[str, ...]] | None:
    return None if task is None else (task.name, task.labels)
