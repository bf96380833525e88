"""What lies beside a model's weights: `bert_config.json`, `vocab.txt`, and `bertsmith.json` for the rest."""

import dataclasses
import os
from typing import Any, Literal, get_args

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.model.config import BertConfig
from bertsmith.text.vocabulary import Casing, Vocabulary

CONFIG_FILE, VOCAB_FILE, NOTES_FILE = "bert_config.json", "vocab.txt", "bertsmith.json"
_FORMAT_VERSION = 1

TaskName = Literal["classify", "tag", "qa"]


@dataclasses.dataclass(frozen=True)
class Task:
    """What a model was fine-tuned for. `settings` is the task's own JSON, such as `max_seq_length`."""

    name: TaskName
    labels: tuple[str, ...] = ()
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Assets:
    """Each part is None where it is not known. `facts` is flat JSON about the run, for the model card."""

    config: BertConfig | None
    vocabulary: Vocabulary | None
    casing: Casing | None
    task: Task | None = None
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)

    def save(self, folder: str) -> None:
        notes = {
            "format_version": _FORMAT_VERSION,
            "casing": self.casing and dataclasses.asdict(self.casing),
            "task": self.task and dataclasses.asdict(self.task),
            "facts": self.facts,
        }
        if self.config is not None:
            files.write_text(os.path.join(folder, CONFIG_FILE), self.config.to_json_string())
        if self.vocabulary is not None:
            self.vocabulary.save(os.path.join(folder, VOCAB_FILE))
        files.write_json(os.path.join(folder, NOTES_FILE), notes)

    @classmethod
    def load(cls, folder: str, *, config_file: str | None = None) -> "Assets":
        """Reads whichever of the three files the folder holds. `config_file` stands in for its own."""
        config_file, vocab_file = config_file or find_file(folder, CONFIG_FILE), find_file(folder, VOCAB_FILE)
        config = BertConfig.from_json_file(config_file) if config_file else None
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


def casing_from_json(settings: dict[str, Any]) -> Casing:
    """Raises TypeError for anything but booleans: the string "false" would count as true."""
    lower, strip = settings.get("do_lower_case"), settings.get("strip_accents")
    if not isinstance(lower, bool) or not isinstance(strip, bool | None):
        raise TypeError("do_lower_case and strip_accents must be true or false, without quotes")
    return Casing(lower, strip)


def guess_casing(vocabulary: Vocabulary) -> Casing:
    """A vocabulary learned from lower-cased text has capitals only in tokens such as `[CLS]` and `<S>`."""
    return Casing(
        not any(token.isalpha() and token.istitle() and len(token) > 1 for token in vocabulary.tokens)
    )


def find_file(folder: str, name: str) -> str | None:
    path = os.path.join(folder, name)
    return path if files.exists(path) else None


def _read_task(name: TaskName, labels: list[str], settings: dict[str, Any]) -> Task:
    if name not in get_args(TaskName):
        raise ValueError(f"there is no task {name}")
    return Task(name, tuple(labels), dict(settings))
