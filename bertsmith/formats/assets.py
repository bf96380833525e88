"""What lies beside a model's weights: `bert_config.json`, the tokenizer, and `bertsmith.json`."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, get_args

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import tokenizer_files
from bertsmith.formats.sentence_transformers import SentenceModules, read_modules
from bertsmith.formats.tokenizer_files import SETTINGS_FILE, TOKENIZER_FILE, VOCAB_FILE, find_file
from bertsmith.model.architecture import Architecture
from bertsmith.model.config_files import read_config
from bertsmith.model.task_heads import TaskInfo, TaskName
from bertsmith.text.casing import Casing, casing_from_json, guess_casing
from bertsmith.text.tokenizer import Tokenizer, tokenizer_for
from bertsmith.text.vocabulary import MAX_WORD_CHARACTERS, Vocabulary

CONFIG_FILE, NOTES_FILE = "bert_config.json", "bertsmith.json"
_FORMAT_VERSION = 1
DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob")
_FREE_TO_CHANGE = {*DROPOUTS, "initializer_range"}


@dataclasses.dataclass(frozen=True)
class Assets:
    """Each part is None where it is not known. `facts` is flat JSON about the run, for the model card."""

    config: Architecture | None
    vocabulary: Vocabulary | None
    casing: Casing | None
    task: TaskInfo | None = None
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    modules: SentenceModules | None = None  # Those of a run that trains vectors.

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        assert self.vocabulary
        return tokenizer_for(self.vocabulary, self.casing or guess_casing(self.vocabulary))

    def save(self, folder: str) -> list[str]:
        """Leaves alone the files that say the same already, and returns the names of the others."""
        notes = {
            "format_version": _FORMAT_VERSION,
            "casing": self.casing and dataclasses.asdict(self.casing),
            "task": self.task and dataclasses.asdict(self.task),
            "facts": self.facts,
        }
        if self.vocabulary and self.vocabulary.longest_word != MAX_WORD_CHARACTERS:
            notes["longest_word"] = self.vocabulary.longest_word
        changed = self.changed_files(folder)
        if self.config and CONFIG_FILE in changed:
            files.write_text(os.path.join(folder, CONFIG_FILE), self.config.to_json_string())
        if self.vocabulary and VOCAB_FILE in changed:
            self.vocabulary.save(os.path.join(folder, VOCAB_FILE))
        if self.vocabulary and TOKENIZER_FILE in changed:
            tokenizer_files.write(folder, self.vocabulary, self.vocabulary.own_casing, has_segments=True)
        if self.modules and self.modules.contents.keys() & changed:
            self.modules.write(folder)
        files.write_json(os.path.join(folder, NOTES_FILE), notes)
        return changed

    def changed_files(self, folder: str) -> list[str]:
        def holds(name: str, read: Callable[[str], object], value: object) -> bool:
            with contextlib.suppress(BertsmithError, FileNotFoundError):
                return value is None or read(os.path.join(folder, name)) == value
            return False

        changed = [] if holds(CONFIG_FILE, _read_own_config, self.config) else [CONFIG_FILE]
        contents = self.modules.contents if self.modules else {}
        changed += [name for name in contents if not holds(name, files.read_bytes, contents[name])]
        if not (self.vocabulary and self.vocabulary.own_casing):
            return changed if holds(VOCAB_FILE, Vocabulary.load, self.vocabulary) else [*changed, VOCAB_FILE]
        is_there = holds(TOKENIZER_FILE, tokenizer_files.read_json_file, self.vocabulary)
        return changed if is_there else [*changed, TOKENIZER_FILE, SETTINGS_FILE]

    def settings(self) -> dict[str, Any]:
        """Those that a run's result depends on, and that may change while it is unfinished."""
        dropouts = {name: getattr(self.config, name) for name in DROPOUTS if self.config}
        return dropouts | (self.task.settings if self.task else {})

    def differences_from(self, saved: "Assets") -> list[str]:
        """What keeps this model from continuing the `saved` one's run, though the shapes may agree."""
        differences = []
        if saved.config and self.config and type(saved.config) is not type(self.config):
            differences.append(f"the architecture {saved.config.MODEL_TYPE}")
        elif saved.config and self.config:
            old, new = dataclasses.asdict(saved.config), dataclasses.asdict(self.config)
            changed = [name for name in old if old[name] != new.get(name) and name not in _FREE_TO_CHANGE]
            differences += [f"{name} {old[name]}, not {new.get(name)}" for name in changed]
        if saved.vocabulary and self.vocabulary and saved.vocabulary != self.vocabulary:
            differences.append("another vocabulary")
        old_task, new_task = (task and (task.name, task.labels) for task in (saved.task, self.task))
        if old_task != new_task:
            differences.append("another task or other labels")
        return differences

    @classmethod
    def load(cls, folder: str, *, config_file: str | None = None) -> "Assets":
        """Reads whichever of the three files the folder holds. `config_file` stands in for its own."""
        config = None
        if path := config_file or find_file(folder, CONFIG_FILE):
            config = read_config(path, stored=_stored_config(folder))
        vocabulary = read_vocabulary(folder)
        notes, modules = cls.load_notes(folder), None
        if config and notes.task and notes.task.name == "embed":
            has = lambda file, **_: bool(find_file(folder, file))  # noqa: E731
            if not (modules := read_modules(folder, has, name=folder, width=config.hidden_size)):
                raise BertsmithError(f"{folder} lacks the modules.json that its vectors need. Restore it.")
        return dataclasses.replace(notes, config=config, vocabulary=vocabulary, modules=modules)

    @classmethod
    def load_notes(cls, folder: str) -> "Assets":
        """Reads `bertsmith.json` alone, if it is there."""
        path = find_file(folder, NOTES_FILE)
        notes = files.read_versioned_json(path, newest_version=_FORMAT_VERSION) if path else {}
        try:
            casing = casing_from_json(notes["casing"]) if notes.get("casing") else None
            task = _read_task(**notes["task"]) if notes.get("task") else None
            return cls(None, None, casing, task, dict(notes.get("facts", {})))
        except (AttributeError, TypeError, ValueError) as error:
            raise BertsmithError(f"{path} is damaged ({error}). Restore it, or delete it.") from None


def _stored_config(folder: str) -> dict[str, Any]:
    with contextlib.suppress(BertsmithError):  # Another file may stand in for a damaged one.
        return tokenizer_files.read_object(folder, CONFIG_FILE)
    return {}


def _read_own_config(path: str) -> Architecture:
    return read_config(path, stored=_stored_config(os.path.dirname(path)))


def read_vocabulary(folder: str, *, name: str | None = None) -> Vocabulary | None:
    notes = tokenizer_files.read_object(folder, NOTES_FILE)
    longest_word = notes.get("longest_word", MAX_WORD_CHARACTERS) if notes else None
    return tokenizer_files.read_vocabulary(folder, name=name or folder or ".", longest_word=longest_word)


def _read_task(name: TaskName, labels: list[str], settings: dict[str, Any]) -> TaskInfo:
    if name not in get_args(TaskName):
        raise ValueError(f"there is no task {name}")
    return TaskInfo(name, tuple(labels), dict(settings))
