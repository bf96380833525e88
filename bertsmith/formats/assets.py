"""What lies beside a model's weights: `bert_config.json`, `vocab.txt`, and `bertsmith.json` for the rest."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.model import read_config
from bertsmith.model.architecture import Architecture
from bertsmith.model.task_heads import HEADS, TaskInfo, TaskName
from bertsmith.text.casing import Casing, casing_from_json, guess_casing
from bertsmith.text.tokenizer import Tokenizer
from bertsmith.text.vocabulary import Vocabulary
from bertsmith.text.wordpiece import Encoder

CONFIG_FILE, VOCAB_FILE, NOTES_FILE = "bert_config.json", "vocab.txt", "bertsmith.json"
_FORMAT_VERSION = 1
_FREE_TO_CHANGE = {"hidden_dropout_prob", "attention_probs_dropout_prob", "initializer_range"}


@dataclasses.dataclass(frozen=True)
class Assets:
    """Each part is None where it is not known. `facts` is flat JSON about the run, for the model card."""

    config: Architecture | None
    vocabulary: Vocabulary | None
    casing: Casing | None
    task: TaskInfo | None = None
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        assert self.vocabulary
        return Encoder(self.vocabulary, self.casing or guess_casing(self.vocabulary))

    def save(self, folder: str) -> list[str]:
        """Leaves alone the files that say the same already, and returns the names of the others."""
        notes = {
            "format_version": _FORMAT_VERSION,
            "casing": self.casing and dataclasses.asdict(self.casing),
            "task": self.task and dataclasses.asdict(self.task),
            "facts": self.facts,
        }
        changed = self.changed_files(folder)
        if self.config and CONFIG_FILE in changed:
            files.write_text(os.path.join(folder, CONFIG_FILE), self.config.to_json_string())
        if self.vocabulary and VOCAB_FILE in changed:
            self.vocabulary.save(os.path.join(folder, VOCAB_FILE))
        files.write_json(os.path.join(folder, NOTES_FILE), notes)
        return changed

    def changed_files(self, folder: str) -> list[str]:
        def holds(name: str, read: Callable[[str], object], value: object) -> bool:
            with contextlib.suppress(BertsmithError, FileNotFoundError):
                return value is None or read(os.path.join(folder, name)) == value
            return False

        parts = {CONFIG_FILE: (read_config, self.config), VOCAB_FILE: (Vocabulary.load, self.vocabulary)}
        return [name for name, (read, value) in parts.items() if not holds(name, read, value)]

    def differences_from(self, saved: "Assets") -> list[str]:
        """What keeps this model from continuing the `saved` one's run, though the shapes may agree."""
        differences = []
        if saved.config and self.config:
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
        config_file, vocab_file = config_file or find_file(folder, CONFIG_FILE), find_file(folder, VOCAB_FILE)
        config = read_config(config_file) if config_file else None
        vocabulary = Vocabulary.load(vocab_file) if vocab_file else None
        return dataclasses.replace(cls.load_notes(folder), config=config, vocabulary=vocabulary)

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


def find_file(folder: str, name: str) -> str | None:
    path = os.path.join(folder, name)
    return path if files.exists(path) else None


def _read_task(name: TaskName, labels: list[str], settings: dict[str, Any]) -> TaskInfo:
    if name not in HEADS:
        raise ValueError(f"there is no task {name}")
    return TaskInfo(name, tuple(labels), dict(settings))
