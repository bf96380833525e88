"""Gives each word a tag, on its first piece, and so finds named entities."""

import collections
import itertools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import tensorflow as tf

from bertsmith.finetuning.readers.conll import Sentence, find_entities, read_conll, read_plain_sentences
from bertsmith.finetuning.readers.data_file import DataFile
from bertsmith.finetuning.task import Evaluation, Features, Prediction, Row, Task, Use, f1_score, windows
from bertsmith.model.dropout import dropout


class Tag(Task[Sentence]):
    DEFAULTS: ClassVar = {"max_seq_length": 128}
    NAME, CHOICES, UNIT = "tag", None, "sentences"

    def read(self, file: DataFile, use: Use) -> list[Sentence]:
        if self.options.get("plain_text"):
            return self.require_some(file, read_plain_sentences(file))
        words, tags = self.options.text_column, self.options.get("label_column")
        sentences = read_conll(file, labelled=use != "predict", word_column=words, tag_column=tags)
        self.require_some(file, sentences)
        by_line = (pair for each in sentences for pair in enumerate(each.tags or (), each.line))
        (self.learn_labels if use == "train" else self.check_labels)(file, by_line)
        return sentences

    def rows(self, file: DataFile, examples: list[Sentence]) -> list[list[Row]]:
        label_ids = {label: index for index, label in enumerate(self.labels)}
        return [
            # Without tags, any label serves to mark where the words begin.
            self._windows(words, [label_ids[tag] for tag in tags] if tags else [0] * len(words))
            for _, words, tags in examples
        ]

    def _windows(self, words: list[str], word_labels: list[int]) -> list[Row]:
        """Windows overlap by half. Each word is labelled once, in the one where it is nearest the middle."""
        ids, labels = [], []
        for word, label in zip(words, word_labels, strict=True):
            pieces = self.encoder.encode(word) or [self.encoder.vocabulary.unk_id]
            ids += pieces
            labels += [label, *[None] * (len(pieces) - 1)]
        room = self.max_length - 2
        spans = windows(len(ids), room, room // 2)
        borders = [0, *((one.stop + other.start) // 2 for one, other in itertools.pairwise(spans)), len(ids)]
        return [
            self.row([None] * (1 + start - span.start) + labels[start:stop], ids[span.start : span.stop])
            for span, (start, stop) in zip(spans, itertools.pairwise(borders), strict=True)
        ]

    def logits(self, features: Features, is_training: bool) -> tf.Tensor:
        sequence = self.bert(features, is_training).get_sequence_output()
        return self.head(dropout(sequence, self.config.hidden_dropout_prob * is_training))

    def decode(self, example: Sentence, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        tags = [
            self.labels[best]
            for row, scores in zip(rows, logits, strict=True)
            for label, best in zip(row.labels, scores.argmax(-1), strict=False)
            if label is not None
        ]
        entities = [
            {**entity._asdict(), "text": "".join(example.words[entity.start : entity.end]).strip()}
            for entity in find_entities(tags)
        ]
        words = [word.strip() for word in example.words]
        return {"line": example.line, "words": words, "tags": tags, "entities": entities}

    def score(self, examples: list[Sentence], predictions: list[Prediction]) -> Evaluation:
        return score_tags([each.tags or [] for each in examples], [each["tags"] for each in predictions])


def score_tags(actual: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> Evaluation:
    """An entity is right if its type and both its ends are."""
    counts: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(3, int))
    for tags, guesses in zip(actual, predicted, strict=True):
        real, found = set(find_entities(tags)), set(find_entities(guesses))
        for entity in real | found:
            counts[entity.type] += (entity in real and entity in found, entity in found, entity in real)

    def metrics(right: int, found: int, real: int) -> tuple[float, float, float]:
        return right / max(found, 1), right / max(real, 1), f1_score(right, found, real)

    overall = metrics(*sum(counts.values(), np.zeros(3, int)))
    rows = [[kind, *metrics(*counts[kind]), int(counts[kind][2])] for kind in sorted(counts)]
    return Evaluation(
        dict(zip(("eval_precision", "eval_recall", "eval_f1"), overall, strict=True)),
        [["type", "precision", "recall", "F1", "entities"], *rows],
    )
