"""The one rule for what is held out: an example is, if the model was not trained on a copy of it.

Two examples are copies if their texts are the same but for case and spacing, whatever their labels. In search
only the queries count. A run keeps the fingerprints of all that it was trained on, with those of its teacher
and of any fine-tuned start, so that any later score can tell which of its examples the model has seen.
"""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.finetuning.checked_arrays import read_array, write_array
from bertsmith.finetuning.examples import Compute, Examples
from bertsmith.finetuning.scoring import make_scorer
from bertsmith.finetuning.task import Evaluation, NothingToScore, Task
from bertsmith.finetuning.unseen import SEEN_EXAMPLES, UNSEEN_SUFFIX
from bertsmith.formats.sources import assets_folder
from bertsmith.progress import Progress
from bertsmith.readers.search_corpus import SearchCorpus
from bertsmith.text.fingerprints import fingerprint

_TRAINED_TEXTS_FILE = "trained_texts.fingerprints"

Fingerprints = np.ndarray  # They are uint64.
NO_FINGERPRINTS = np.zeros(0, np.uint64)


def fingerprints_of(task: Task, examples: Sequence[Any]) -> Fingerprints:
    return np.array([fingerprint(*task.identity(example)) for example in examples], np.uint64)


def write_trained_texts(run_folder: str, fingerprints: Fingerprints) -> None:
    write_array(os.path.join(run_folder, _TRAINED_TEXTS_FILE), np.unique(fingerprints))


def read_trained_texts(run_folder: str) -> Fingerprints | None:
    """Returns what a run was trained on, or None if its folder does not say."""
    return read_array(os.path.join(run_folder, _TRAINED_TEXTS_FILE))


def trained_texts_of(model_name: str) -> Fingerprints | None:
    """Returns what a loaded model was trained on. Only a run's checkpoints tell, and no export does."""
    folder, name = os.path.split(model_name)
    return read_trained_texts(assets_folder(folder or ".")) if name.startswith("model.ckpt-") else None


def split(data: Examples, share: float, *, keeps_copies_together: bool = True) -> tuple[Examples, Examples]:
    """Returns the examples to train on, and that share of each stratum. No seed changes the split."""
    keys = fingerprints_of(data.task, data.examples) if keeps_copies_together else range(len(data.examples))
    copies_by_key: dict[Any, list[int]] = {}
    for index, key in enumerate(keys):
        copies_by_key.setdefault(key, []).append(index)
    groups = list(copies_by_key.values())  # A group has the indices of all the copies of one example.

    strata: dict[Any, list[list[int]]] = {}
    for number in np.random.default_rng(0).permutation(len(groups)):
        group = groups[number]
        strata.setdefault(data.task.stratum(data.examples[group[0]]), []).append(group)
    held_groups: list[list[int]] = []
    owed = 0.0
    for members in strata.values():
        if len(members) > 1:  # Each stratum keeps an example to train on.
            owed += share * len(members)
            wanted = max(round(owed) - len(held_groups), 0)
            held_groups += members[: min(wanted, len(members) - 1)]
    if not held_groups:
        raise BertsmithError(
            f"{data.file} has too few different examples to hold any out. Give an --eval_file."
        )
    held = {index for group in held_groups for index in group}
    return data.at(index for index in range(len(data.examples)) if index not in held), data.at(sorted(held))


def without_copies_of(task: Task, examples: list[Any], held_out: Fingerprints) -> list[Any]:
    is_held_out = np.isin(fingerprints_of(task, examples), held_out)
    return [example for example, is_held in zip(examples, is_held_out, strict=True) if not is_held]


def require_some_unseen(data: Examples, training: Fingerprints, flag: str) -> None:
    """Refuses a file to score on that has nothing but training examples."""
    if np.isin(fingerprints_of(data.task, data.examples), training).all():
        raise BertsmithError(
            f"Every example of {flag}={data.file} is also in --train_file, so its scores would not be held "
            f"out. Give a file of other examples, or leave {flag} out. To score the training file on "
            "purpose, use `bertsmith evaluate`."
        )


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """The examples on which a model is scored."""

    data: Examples
    is_seen: np.ndarray  # For each example, this says whether the model was trained on a copy of it.
    corpus: SearchCorpus | None  # Queries search these passages too.

    @classmethod
    def of(cls, data: Examples, trained_texts: Fingerprints | None) -> Self:
        """Marks the examples that are among `trained_texts`. None stands for a model that does not tell."""
        known = NO_FINGERPRINTS if trained_texts is None else trained_texts
        return cls(data, np.isin(fingerprints_of(data.task, data.examples), known), data.task.search_corpus)

    @property
    def digest(self) -> str:
        return self.data.task.scoring_digest(self.data.digest, self.data.examples)

    def score(
        self, compute: Compute, batch_size: int, progress: Progress, *, with_bm25: bool = False
    ) -> Evaluation:
        """Returns the usual scores, which are over all the examples.

        If the model has seen some, the metrics also have their number, and the scores without them.
        """
        score_some = make_scorer(self.data, compute, batch_size, progress, self.corpus, with_bm25=with_bm25)
        evaluation = score_some(range(len(self.is_seen)))
        if not self.is_seen.any():
            return evaluation
        metrics = evaluation.metrics | {SEEN_EXAMPLES: int(self.is_seen.sum())}
        if not self.is_seen.all():
            with contextlib.suppress(NothingToScore):
                unseen = score_some(np.flatnonzero(~self.is_seen).tolist())
                metrics |= {name + UNSEEN_SUFFIX: value for name, value in unseen.metrics.items()}
        return dataclasses.replace(evaluation, metrics=metrics)
