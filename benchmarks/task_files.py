"""The tasks that benchmarks fine-tune on, and pretraining text that has none of their dev or test text."""

import re
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import BERTSMITH, measure

_PAIRS = {"column_names": "sentence1,sentence2,score"}
_CONLL = {"input_format": "conll"}
_FEWEST_LETTERS = 12  # A shorter line, such as "Thank you.", gives nothing away.


class Task(NamedTuple):
    flags: dict  # Those of `compare`.
    text: dict  # Those that make `prepare` take the text from its files.
    rates: str
    folder: str
    train: str
    dev: str
    test: str | None = None

    def path(self, data: Path, name: str) -> Path:
        return data / "tasks" / self.folder / name

    def training_text(self, data: Path) -> dict:
        return self.text | {"input_file": self.path(data, self.train)}

    def held_out_text(self, data: Path) -> dict:
        paths = [self.path(data, name) for name in (self.dev, self.test) if name]
        return self.text | {"input_file": ",".join(map(str, paths))}

    def files(self, data: Path, scratch: Path) -> dict:
        """Without a public test file, the dev file's examples go to tuning and to the test in turn."""
        dev = self.path(data, self.dev)
        halves = (dev, self.path(data, self.test)) if self.test else self._halves(dev, scratch)
        return {"train_file": self.path(data, self.train), "eval_file": halves[0], "test_file": halves[1]}

    def _halves(self, dev: Path, scratch: Path) -> tuple[Path, ...]:
        separator, header = ("\n\n", 0) if self.flags["task"] == "tag" else ("\n", 1)
        examples = dev.read_text(encoding="utf-8").strip("\n").split(separator)
        paths = tuple(scratch / f"{self.folder}-{half}{dev.suffix}" for half in ("dev", "test"))
        for start, path in enumerate(paths, header):
            path.write_text(separator.join(examples[:header] + examples[start::2]) + "\n", encoding="utf-8")
        return paths


TASKS = {
    "ncbi": Task({"task": "tag"}, _CONLL, "5e-4,1e-3", "ncbi_disease", "train.tsv", "devel.tsv", "test.tsv"),
    "wnut17": Task({"task": "tag"}, _CONLL, "5e-4,1e-3", "wnut17", "train.conll", "dev.conll"),
    "sst2": Task(
        {"task": "classify", "num_train_epochs": 1},
        {"text_column": "sentence", "document_boundary": "file"},
        "2e-4,5e-4",
        *("sst2", "train.tsv", "dev.tsv"),
    ),
    "stsb": Task(
        {"task": "regress", **_PAIRS},
        {"text_column": "sentence1,sentence2", **_PAIRS},
        "2e-4,5e-4",
        *("stsb", "train.csv", "dev.csv", "test.csv"),
    ),
}


def once(path: Path, command: str, **flags) -> Path:
    if not path.exists():
        measure(*BERTSMITH, command, **flags)
    return path


def prepared(path: Path, flags: dict) -> Path:
    return once(path, "prepare", output_file=path, **flags)


def clean_texts(folder: Path, data: Path, sources: dict[str, dict]) -> dict[str, Path]:
    """Prepares each source, and drops the sentences that a task's dev or test file has too."""
    held_out = {
        _letters(line)
        for name, task in TASKS.items()
        for line in _lines(prepared(folder / "held-out" / f"{name}.txt", task.held_out_text(data)))
        if len(_letters(line)) >= _FEWEST_LETTERS
    }
    paths = {name: folder / f"{name}.txt" for name in sources}
    for name, path in paths.items():
        if not path.exists():
            lines = _lines(prepared(folder / "whole" / path.name, sources[name]))
            kept = [line for line in lines if _letters(line) not in held_out]
            path.write_text("".join(kept), encoding="utf-8")
            print(f"{name}: dropped {len(lines) - len(kept):,} of {len(lines):,} lines")
    return paths


def _lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8") as file:
        return list(file)


def _letters(line: str) -> str:
    return re.sub(r"\W", "", line.lower())
