"""Finds the part of a passage that answers a question, or that none does."""

import bisect
import logging
import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from bertsmith.finetuning.task import Evaluation, Features, Prediction, Task, Use, windows
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.squad import Answers, Question, read_squad, score_answer
from bertsmith.text.batches import Row
from bertsmith.text.tokenizer import room_for

logger = logging.getLogger(__name__)

_MAX_QUESTION_LENGTH = 64
_NOT_HERE = (0, 0)  # A window without the answer points at [CLS].


class AnswerQuestions(Task[Question]):
    DEFAULTS: ClassVar = {
        "max_seq_length": 384,
        "doc_stride": 128,
        "max_answer_length": 30,
        "null_score_diff_threshold": None,
    }
    NAME = "qa"
    CHOICES = 2
    UNIT = "questions"
    MAIN_METRIC = "eval_f1"
    LEARNING_RATE = 7e-4

    def read(self, file: DataFile, use: Use) -> list[Question]:
        repair = self.options.get("repair_answers")
        answers: dict[Use, Answers] = {"train": "repair" if repair else "locate", "evaluate": "score"}
        questions = self.require_some(file, read_squad(file, answers.get(use, "ignore")))
        unanswerable = next((question for question in questions if not question.answers), None)
        if use == "train":
            self._learn_settings(file, questions)
        elif use == "evaluate" and unanswerable and self.settings["null_score_diff_threshold"] is None:
            problem = "this question has no answer, but every training question has one."
            logger.warning(file.about(unanswerable.line, f"{problem} The model will always answer."))
        return questions

    def identity(self, example: Question) -> tuple[str, ...]:
        return example.text, example.passage

    def _learn_settings(self, file: DataFile, questions: list[Question]) -> None:
        lengths = [len(self.tokenizer.encode(each.answers[0])) for each in questions if each.answers]
        if not lengths:
            raise file.error(questions[0].line, "no question in this file has an answer. Give some that do.")
        if not self.is_new:
            return
        if self.options.max_answer_length is None:  # The original's 30 would cut many a Chinese answer short.
            needed = math.ceil(np.quantile(lengths, 0.99))
            self.settings["max_answer_length"] = max(needed, self.DEFAULTS["max_answer_length"])
        if self.options.null_score_diff_threshold is None:
            self.settings["null_score_diff_threshold"] = 0.0 if len(lengths) < len(questions) else None

    @property
    def _room(self) -> int:
        return room_for(self.tokenizer, self.max_length, 2)

    def _asked(self, question: Question) -> list[int]:
        return self.tokenizer.encode(question.text)[: min(_MAX_QUESTION_LENGTH, self._room // 2)]

    def _windows(self, question_length: int, passage_length: int) -> list[range]:
        return windows(passage_length, self._room - question_length, self.settings["doc_stride"])

    def rows(self, file: DataFile, examples: list[Question]) -> list[list[Row]]:
        rows = [self._rows_of(question) for question in examples]
        split = [
            question.line
            for question, group in zip(examples, rows, strict=True)
            if question.span and all(row.labels == _NOT_HERE for row in group)
        ]
        if split:
            problem = f"no window holds the whole answer. Questions like this: {len(split):,}."
            logger.warning(file.about(split[0], f"{problem} Raise --max_seq_length, or lower --doc_stride."))
        return rows

    def _rows_of(self, question: Question) -> list[Row]:
        asked = self._asked(question)
        offset = self.tokenizer.frame([asked, []]).second_start
        ids, spans = self.tokenizer.encode_with_spans(question.passage)
        start, end = question.span or (0, 0)
        first = bisect.bisect_right(spans, start, key=lambda span: span[1])
        last = bisect.bisect_left(spans, end, key=lambda span: span[0]) - 1
        rows = []
        for window in self._windows(len(asked), len(ids)):
            shift = offset - window.start
            is_inside = window.start <= first <= last < window.stop
            labels: tuple = (first + shift, last + shift) if is_inside else _NOT_HERE
            if question.answers and not question.span:  # Its place is not known, so it adds to no loss.
                labels = (None, None)
            rows.append(self.row(labels, asked, ids[window.start : window.stop]))
        return rows

    def arranged(self, logits: tf.Tensor, features: Features) -> tf.Tensor:
        """Returns [batch, 2, length].

        The two choices are the start and the end, and the classes are the positions.
        """
        logits = tf.transpose(logits, [0, 2, 1])
        return tf.where(features["input_mask"][:, None] > 0, logits, -1e4)

    def decode(self, example: Question, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        _, spans = self.tokenizer.encode_with_spans(example.passage)
        offset = rows[0].inputs.second_start
        candidates = []
        for window, scores in zip(self._windows(len(self._asked(example)), len(spans)), logits, strict=True):
            if window:
                starts, ends = scores[:, offset : offset + len(window)]
                score, first, last = best_span(starts, ends, self.settings["max_answer_length"])
                candidates.append((score, spans[window[first]][0], spans[window[last]][1]))
        # One window that has the answer is enough, so "no answer" is as strong as its weakest window.
        no_answer = min(float(scores[:, 0].sum()) for scores in logits)
        score, start, end = max(candidates, default=(no_answer, 0, 0))
        span = example.passage[start:end]  # Some tokenizers count the space before a word as part of it.
        start = end - len(span.lstrip())
        end = start + len(span.strip())
        threshold = self.settings["null_score_diff_threshold"]
        answered = bool(candidates) and (threshold is None or no_answer - score <= threshold)
        return {
            "line": example.line,
            **({} if example.id is None else {"id": example.id}),
            "answer": example.passage[start:end] if answered else "",
            "start": start if answered else None,
            "end": end if answered else None,
            "score": round(score - no_answer, 4),
        }

    def score(self, examples: list[Question], predictions: list[Prediction]) -> Evaluation:
        scores = np.array([score_answer(q, p["answer"]) for q, p in zip(examples, predictions, strict=True)])
        answerable = np.array([bool(question.answers) for question in examples])
        kinds = {"with an answer": answerable, "without one": ~answerable}
        rows = [[kind, *scores[own].mean(0), int(own.sum())] for kind, own in kinds.items() if own.any()]
        return Evaluation(
            dict(zip(("eval_exact_match", "eval_f1"), scores.mean(0), strict=True)),
            [["questions", "exact match", "F1", "count"], *rows],
            scores[:, 1],
        )


def best_span(starts: np.ndarray, ends: np.ndarray, max_length: int) -> tuple[float, int, int]:
    """Returns the highest sum of a start's and an end's score, and that span's first and last position."""
    width = min(max_length, len(ends))
    padded = np.concatenate([ends, np.full(width - 1, -np.inf)])
    sums = starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded, width)  # [first, length - 1]
    first, further = divmod(int(sums.argmax()), width)
    return float(sums[first, further]), first, first + further
