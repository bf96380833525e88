"""Gives each word a tag, on its first piece, and so finds named entities."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bertsmith.finetuning.entities import find_entities, score_tags
from bertsmith.finetuning.task import Evaluation, Prediction, Task, Use, windows
from bertsmith.readers.conll import Sentence
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.tagged import read_plain_sentences, read_tagged, read_untagged
from bertsmith.text.batches import Row
from bertsmith.text.tokenizer import room_for


class Tag(Task[Sentence]):
    DEFAULTS: ClassVar = {"max_seq_length": 128}
    NAME = "tag"
    CHOICES = None
    UNIT = "sentences"
    MAIN_METRIC = "eval_f1"

    def read(self, file: DataFile, use: Use) -> list[Sentence]:
        if self.options.get("plain_text"):
            return self.require_some(file, read_plain_sentences(file))
        sentences, naming = read_tagged(file, self.columns(use))
        self.require_some(file, sentences)
        by_line = (pair for each in sentences for pair in zip(each.word_lines, each.tags or (), strict=False))
        if use == "train":
            self.learn_labels(file, by_line, naming)
        else:
            self.check_labels(file, by_line)
        return sentences

    def read_unlabelled(self, file: DataFile) -> list[Sentence]:
        return [each for each in read_untagged(file, self.columns("predict")) if each.words]

    def identity(self, example: Sentence) -> tuple[str, ...]:
        return ("".join(example.words),)

    def stratum(self, example: Sentence) -> Any:
        return frozenset(entity.type for entity in find_entities(example.tags or ()))

    def soft_target_rows(self, example: Sentence) -> int:
        return len(example.words)

    def soft_targets(self, rows: list[Row], logits: list[np.ndarray]) -> np.ndarray:
        return special.softmax(_by_word(rows, logits), -1)

    def rows(self, file: DataFile, examples: list[Sentence]) -> list[list[Row]]:
        return [
            # Without tags, any label serves to mark where the words begin.
            self._windows(words, [self.label_ids[tag] for tag in tags] if tags else [0] * len(words))
            for _, words, tags, *_ in examples
        ]

    def _windows(self, words: Sequence[str], word_labels: list[int]) -> list[Row]:
        """Returns a sentence's rows, as windows that overlap by half.

        Each word is labelled once, in the window where it is nearest the middle.
        """
        ids = []
        labels = []
        for word, label in zip(words, word_labels, strict=True):
            pieces = self.tokenizer.encode(word) or [self.tokenizer.vocabulary.unk_id]
            ids += pieces
            labels += [label, *[None] * (len(pieces) - 1)]
        room = room_for(self.tokenizer, self.max_length)
        spans = windows(len(ids), room, room // 2)
        borders = [0, *((one.stop + other.start) // 2 for one, other in itertools.pairwise(spans)), len(ids)]
        return [
            self.row([None] * (1 + start - span.start) + labels[start:stop], ids[span.start : span.stop])
            for span, (start, stop) in zip(spans, itertools.pairwise(borders), strict=True)
        ]

    def decode(self, example: Sentence, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        tags = [self.labels[best] for best in _by_word(rows, logits).argmax(-1)]
        text = "".join(example.words)
        ends = list(itertools.accumulate(map(len, example.words)))
        entities = []
        for entity in find_entities(tags):
            spelled = "".join(example.words[entity.start : entity.end]).lstrip()
            end = ends[entity.end - 1]
            offsets = {
                "start_char": end - len(spelled),
                "end_char": end - len(spelled) + len(spelled.rstrip()),
            }
            entities.append({**entity._asdict(), "text": spelled.rstrip(), **offsets})
        words = [word.strip() for word in example.words]
        return {"line": example.line, "text": text, "words": words, "tags": tags, "entities": entities}

    def score(self, examples: list[Sentence], predictions: list[Prediction]) -> Evaluation:
        return score_tags([each.tags or [] for each in examples], [each["tags"] for each in predictions])


def _by_word(rows: list[Row], logits: list[np.ndarray]) -> np.ndarray:
    """Returns the logits at each word's first piece, as [words, tags]."""
    places = (np.flatnonzero([label is not None for label in row.labels]) for row in rows)
    return np.concatenate([scores[at] for at, scores in zip(places, logits, strict=True)])
