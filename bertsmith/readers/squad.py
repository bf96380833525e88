"""Reads questions in SQuAD's format, and scores answers in its way."""

import collections
import logging
import re
import string
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from bertsmith.readers import data_file, rows
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.json_objects import JsonObject
from bertsmith.text import characters

logger = logging.getLogger(__name__)

_CHINESE = re.compile(f"[{characters.CHINESE}]")
_KINDS: dict[type, str] = {str: "a string", list: "a list"}

# What to do with the answers: not read them, need only their texts, or need their places too.
Answers = Literal["ignore", "score", "locate", "repair"]


class Question(NamedTuple):
    """A question about a passage.

    `answers` is empty if the passage has none. `span` is the [start, end) of one of them, where known.
    """

    line: int
    id: Any
    text: str
    passage: str
    answers: tuple[str, ...] = ()
    span: tuple[int, int] | None = None


class _Answer(NamedTuple):
    line: int
    text: str
    start: int


def read_squad(file: DataFile, use: Answers) -> list[Question]:
    """Returns a file's questions. One whose answer is needed, and is not in its passage, is left out."""
    questions = []
    misplaced = []
    for fields, passage in _questions(file):
        question = Question(fields.line, fields.get("id"), _field(file, fields, "question", str), passage)
        answers = [] if use == "ignore" else _answers(file, fields)
        # A negative offset marks a further reference that is worded unlike the passage.
        located = [answer for answer in answers if answer.start >= 0] or answers
        span = None
        for answer in located:
            start = _nearest(passage, answer)
            if start != answer.start:
                misplaced.append((question, answer))
            if span is None and start is not None:
                span = (start, start + len(answer.text))
        if span or not answers or use == "score":
            questions.append(question._replace(answers=tuple(answer.text for answer in answers), span=span))
    if misplaced:
        question, answer = misplaced[0]
        _report_misplaced(file, use, question, answer, count=len(misplaced))
    return questions


def _questions(file: DataFile) -> Iterator[tuple[JsonObject, str]]:
    """Yields each question and its passage, from SQuAD's nested lists or the `datasets` library's rows."""
    for top in _top_objects(file):
        articles = _objects(file, top, "data") if "data" in top else [top]
        for article in articles:
            paragraphs = [article] if "context" in article else _objects(file, article, "paragraphs")
            for paragraph in paragraphs:
                passage = _field(file, paragraph, "context", str)
                questions = [paragraph] if "question" in paragraph else _objects(file, paragraph, "qas")
                for fields in questions:
                    yield fields, passage


def _top_objects(file: DataFile) -> Iterator[Any]:
    """Yields each row of the file as a `JsonObject`."""
    if file.is_parquet:
        table = rows.open_parquet(file, is_held=True)
        for record in table.records(table.names):
            yield _located(record.values, record.line)
        return
    json_table = rows.open_json(file, enumerate(data_file.read_lines(file), 1), rows.BadRows(skip=None))
    if json_table:
        for record in json_table.records([]):
            yield record.values


def _located(value: Any, line: int) -> Any:
    """Returns a value from Parquet as if it were JSON on that line."""
    if isinstance(value, list):
        return [_located(each, line) for each in value]
    if isinstance(value, dict):
        located = JsonObject({name: _located(each, line) for name, each in value.items()})
        located.line = line
        return located
    return value


def _field(file: DataFile, fields: JsonObject, name: str, kind: type) -> Any:
    if type(fields.get(name)) is not kind:
        problem = f'"{name}" must be {_KINDS[kind]}' if name in fields else f'this object has no "{name}"'
        raise file.error(fields.line, f"{problem}. See SQuAD's format in docs/finetuning.md.")
    return fields[name]


def _objects(file: DataFile, fields: JsonObject, name: str) -> list[JsonObject]:
    if not all(isinstance(value, JsonObject) for value in _field(file, fields, name, list)):
        raise file.error(
            fields.line, f'"{name}" must hold objects. See SQuAD\'s format in docs/finetuning.md.'
        )
    return fields[name]


def _answers(file: DataFile, fields: JsonObject) -> list[_Answer]:
    if fields.get("is_impossible") is True:
        return []
    columns = fields.get("answers")
    if isinstance(columns, JsonObject):  # The `datasets` library writes a list for each field.
        texts = _field(file, columns, "text", list)
        starts = _field(file, columns, "answer_start", list)
        starts = starts + [-1] * (len(texts) - len(starts))
        answers = [_Answer(columns.line, text, start) for text, start in zip(texts, starts, strict=False)]
    else:
        listed: list[Any] = _objects(file, fields, "answers")
        answers = [_Answer(each.line, each.get("text"), each.get("answer_start")) for each in listed]
    for answer in answers:
        # A column with a missing value in it passes through floats.
        is_integer = type(answer.start) in (int, float) and answer.start % 1 == 0
        if not (isinstance(answer.text, str) and answer.text.strip() and is_integer):
            raise file.error(
                answer.line,
                'an answer needs a "text" that is not empty and a whole number as "answer_start". '
                'A question without an answer has "answers": [].',
            )
    return [answer._replace(start=int(answer.start)) for answer in answers]


def _nearest(passage: str, answer: _Answer) -> int | None:
    """Returns where the answer's text begins, as near as can be to where it is said to."""
    start = max(answer.start, 0)
    places = {passage.find(answer.text, start), passage.rfind(answer.text, 0, start + len(answer.text))}
    return min(sorted(places - {-1}), key=lambda place: abs(place - start), default=None)


def _report_misplaced(file: DataFile, use: Answers, question: Question, answer: _Answer, count: int) -> None:
    found = _nearest(question.passage, answer)
    instead = "nor anywhere in the passage" if found is None else f"but at {found}"
    problem = (
        f"the answer {answer.text[:60]!r} to question {question.id or question.text!r} is not at its "
        f"answer_start, {answer.start}, {instead}. Misplaced answers in this file: {count:,}."
    )
    if use == "locate":
        raise file.error(answer.line, f"{problem} Correct them, or give --repair_answers.")
    outcome = {
        "score": "Scoring needs only their texts.",
        "repair": "Each is moved to the nearest place that has its text, or left out if there is none.",
    }
    logger.warning(file.about(answer.line, f"{problem} {outcome[use]}"))


def score_answer(question: Question, answer: str) -> tuple[float, float]:
    """Returns the exact match and the F1, each against the reference that suits it best."""
    is_chinese = bool(_CHINESE.search(question.text + "".join(question.answers)))
    given = _words(answer, is_chinese)
    references = [_words(text, is_chinese) for text in question.answers]
    # A question without an answer has one reference, which has no words.
    references = [words for words in references if words] or [[]]
    return float(given in references), max(_overlap(given, reference) for reference in references)


def _words(text: str, is_chinese: bool) -> list[str]:
    """Returns a text's words without case, punctuation and articles. In Chinese, each character is a word."""
    is_punctuation = characters.is_punctuation if is_chinese else string.punctuation.__contains__
    text = "".join(character for character in text.lower() if not is_punctuation(character))
    if is_chinese:
        return _CHINESE.sub(r" \g<0> ", text).split()
    return re.sub(r"\b(an?|the)\b", " ", text).split()


def _overlap(given: list[str], reference: list[str]) -> float:
    """Returns the F1 of two bags of words."""
    shared = (collections.Counter(given) & collections.Counter(reference)).total()
    return 2 * shared / (len(given) + len(reference)) if given or reference else 1.0
