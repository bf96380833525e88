"""Gives a text, or a pair of texts, one label."""

import logging
import math
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from bertsmith.finetuning.readers.tables import Text, read_table
from bertsmith.finetuning.readers.whole import read_lines
from bertsmith.finetuning.task import Evaluation, Features, Prediction, Row, Task, Use, f1_score
from bertsmith.model.dropout import dropout
from bertsmith.text.data_file import DataFile
from bertsmith.text.framing import truncate

logger = logging.getLogger(__name__)

_NO_LABEL = {"-", "-1", "-100", "?", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n", "unlabeled"}
_MOST_LABELS_IN_A_GRID, _CONFUSIONS_LISTED = 10, 20


class Classify(Task[Text]):
    DEFAULTS: ClassVar = {"max_seq_length": 128, "truncation": "head"}
    NAME, CHOICES, UNIT = "classify", 1, "rows"

    def read(self, file: DataFile, use: Use) -> list[Text]:
        columns = self.columns(use)
        if self.options.get("plain_text"):
            examples = [Text(number, (line,)) for number, line in enumerate(read_lines(file), 1)]
        else:
            examples = read_table(file, columns)
        self._check_texts(file, self.require_some(file, examples))
        labels = ((example.line, str(example.label)) for example in examples)
        if use == "evaluate":
            self.check_labels(file, labels)
        elif use == "train":
            self.settings |= {"text_columns": columns.texts, "texts_a_row": len(examples[0].texts)}
            self.learn_labels(file, labels)
            self._warn_of_markers(file, examples)
            if len(self.labels) > max(len(examples) / 2, _MOST_LABELS_IN_A_GRID):
                logger.warning(
                    f"{file} has {len(self.labels):,} labels in {len(examples):,} rows. "
                    "Each is a class of its own, even if it is a number. Check --label_column."
                )
        return examples

    def _warn_of_markers(self, file: DataFile, examples: list[Text]) -> None:
        for label in self.labels:
            if label.lower() in _NO_LABEL and (label != "-1" or len(self.labels) > 2):
                lines = [example.line for example in examples if example.label == label]
                problem = (
                    f"{label!r} often marks a row that has no label, but here it is a class. "
                    f"To leave out its rows ({len(lines):,}), give --ignore_labels={label}."
                )
                logger.warning(file.about(lines[0], problem))

    def _check_texts(self, file: DataFile, examples: list[Text]) -> None:
        first, kinds = examples[0], {1: "single texts", 2: "pairs of texts"}
        if (expected := self.settings.get("texts_a_row")) and expected != len(first.texts):
            raise file.error(
                first.line,
                f"this file has {kinds[len(first.texts)]}, and the training file had {kinds[expected]}. "
                "Name the columns with --text_column and --text_pair_column.",
            )
        if empty := [example.line for example in examples if not all(map(str.strip, example.texts))]:
            logger.warning(file.about(empty[0], f"a text is empty. Such rows, all kept: {len(empty):,}."))

    def rows(self, file: DataFile, examples: list[Text]) -> list[list[Row]]:
        label_ids: dict[Any, int] = {label: index for index, label in enumerate(self.labels)}
        rows, cut, truncation = [], 0, self.settings["truncation"]
        for example in examples:
            whole = [self.encoder.encode(text) for text in example.texts]
            kept = truncate(whole, self.max_length, truncation)
            cut += kept != whole
            rows.append([self.row([label_ids.get(example.label)], *kept)])
        if cut:
            logger.warning(
                f"{file}: cut {cut:,} of {len(examples):,} rows to {self.max_length} tokens, with "
                f"--truncation={truncation}. "
                f"--max_seq_length can be up to {self.config.max_position_embeddings} for this model."
            )
        return rows

    def logits(self, features: Features, is_training: bool) -> tf.Tensor:
        bert = self.bert(features, is_training, output_positions=tf.zeros_like(features["input_ids"][:, :1]))
        pooled = dropout(bert.get_pooled_output(count=1), self.config.hidden_dropout_prob * is_training)
        return self.head(pooled)

    def decode(self, example: Text, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        scores = logits[0][0].astype(float)
        probabilities = np.exp(scores - np.logaddexp.reduce(scores))
        return {
            "line": example.line,
            **({} if example.id is None else {"id": example.id}),
            "label": self.labels[scores.argmax()],
            "probabilities": dict(zip(self.labels, probabilities.round(6).tolist(), strict=True)),
        }

    def score(self, examples: list[Text], predictions: list[Prediction]) -> Evaluation:
        label_ids: dict[Any, int] = {label: index for index, label in enumerate(self.labels)}
        confusion = np.zeros((len(self.labels), len(self.labels)), int)  # [actual, predicted]
        for example, prediction in zip(examples, predictions, strict=True):
            confusion[label_ids[example.label], label_ids[prediction["label"]]] += 1
        return Evaluation(confusion_metrics(confusion), self._table(confusion))

    def _table(self, confusion: np.ndarray) -> list[list[Any]]:
        if len(self.labels) <= _MOST_LABELS_IN_A_GRID:
            rows = [[label, *counts] for label, counts in zip(self.labels, confusion.tolist(), strict=True)]
            return [["actual \\ predicted", *self.labels], *rows]
        mistakes = [(a, p) for a, p in np.argwhere(confusion) if a != p]
        mistakes = sorted(mistakes, key=lambda cell: -confusion[cell])[:_CONFUSIONS_LISTED]
        rows = [[self.labels[a], self.labels[p], int(confusion[a, p])] for a, p in mistakes]
        return [["actual", "most often mistaken for", "rows"], *rows]


def confusion_metrics(confusion: np.ndarray) -> dict[str, float]:
    """Macro F1 is over the labels that occur or are predicted. Matthews' is in its multi-class form."""
    counts = confusion.astype(float)
    total, right, actual, predicted = counts.sum(), counts.diagonal(), counts.sum(1), counts.sum(0)
    spread = math.sqrt((total**2 - predicted @ predicted) * (total**2 - actual @ actual))
    return {
        "eval_accuracy": right.sum() / total,
        "eval_macro_f1": f1_score(right, predicted, actual)[actual + predicted > 0].mean(),
        "eval_matthews_correlation": (right.sum() * total - actual @ predicted) / spread if spread else 0.0,
    }
