"""A file's examples: into a model's batches, and from its outputs to predictions and scores."""

from collections.abc import Iterable, Iterator
from typing import Any

from bertsmith.finetuning.batches import Batches
from bertsmith.finetuning.task import Evaluation, Prediction, Task, Use
from bertsmith.progress import Progress
from bertsmith.readers.data_file import DataFile

Output = dict[str, Any]  # What a task's `model_fn` predicts for one row.


class Examples:
    def __init__(self, task: Task, path: str, use: Use) -> None:
        file, self._task = DataFile(path, task.options.input_encoding), task
        self.examples = task.read(file, use)
        self._groups = task.encode(file, self.examples)
        self.rows = [row for group in self._groups for row in group]
        self.batches = Batches(self.rows, task.choices, task.LABEL_TYPE, bool(task.options.get("use_tpu")))

    def counted(self, outputs: Iterable[Output], progress: Progress) -> Iterator[Output]:
        """Leaves out the filler rows, but reads to the end, where processes wait for each other."""
        for done, output in enumerate(outputs, 1):
            if done <= len(self.rows):
                yield output
                progress("predicting", done, len(self.rows))

    def decode(self, outputs: Iterable[Output]) -> list[Prediction]:
        """Takes the outputs for `batches.for_prediction`, and gives predictions in the order of the file."""
        logits: list[Any] = [None] * len(self.rows)
        for output, index in zip(outputs, self.batches.order(), strict=False):
            logits[index] = output["logits"]
        in_order = iter(logits)
        return [
            self._task.decode(example, group, [next(in_order) for _ in group])
            for example, group in zip(self.examples, self._groups, strict=True)
        ]

    def score(self, outputs: Iterable[Output]) -> Evaluation:
        outputs = list(outputs)
        scores = self._task.score(self.examples, self.decode(outputs))
        labelled = sum(label is not None for row in self.rows for label in row.labels)
        loss = sum(float(output["loss"]) for output in outputs) / max(labelled, 1)
        metrics = {name: float(value) for name, value in scores.metrics.items()}
        return Evaluation(metrics | {"eval_loss": loss}, scores.table)
