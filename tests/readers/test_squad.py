import gzip
import json

import pytest

from bertsmith.errors import BertsmithError
from bertsmith.readers.squad import Question, read_squad, score_answer
from tests.text.saving import parquet, zstd

PASSAGE = 'A {cat} met "the" cat.'
FLAT = {
    "id": "q1",
    "context": PASSAGE,
    "question": "Who?",
    "answers": {"text": ["cat"], "answer_start": [18]},
}


def squad(*answers, **fields):
    """The question opens on line 8, and its first answer on line 12."""
    asked = {"id": "q1", "question": "Who?", "answers": [{"text": t, "answer_start": s} for t, s in answers]}
    return json.dumps({"data": [{"paragraphs": [{"context": PASSAGE, "qas": [asked | fields]}]}]}, indent=1)


@pytest.mark.parametrize(
    "content",
    [
        squad(("cat", 18)),
        squad(("cat", 18)).replace("\n", "\r\n").encode("utf-16"),
        squad(("cat", 18)).replace("\n", ""),
        squad(("cat", 18.0)),
        gzip.compress(squad(("cat", 18), filler="x" * 17_000_000).replace("\n", "").encode(), 1),
        zstd.compress(squad(("cat", 18)).encode()),
        json.dumps(FLAT),
        parquet([FLAT]),
    ],
)
def test_nested_and_flat_files_read_the_same(saved, content):
    (question,) = read_squad(saved(content), "locate")
    assert question[1:] == ("q1", "Who?", PASSAGE, ("cat",), (18, 21))


@pytest.mark.parametrize("content", [squad(), squad(("cat", 0), is_impossible=True)])
def test_unanswerable_questions(saved, content):
    (question,) = read_squad(saved(content), "locate")
    assert (question.answers, question.span) == ((), None)


def test_a_misplaced_answer_is_refused_repaired_or_scored(saved, caplog):
    file = saved(squad(("cat", 16)))
    named = "line 12: the answer 'cat' to question 'q1' is not at its answer_start, 16, but at 18"
    with pytest.raises(BertsmithError, match=f"{named}.*--repair_answers"):
        read_squad(file, "locate")
    for use in ("repair", "score"):
        caplog.clear()
        assert read_squad(file, use)[0].span == (18, 21)
        assert named in caplog.text


def test_an_answer_that_is_nowhere_is_scored_but_not_trained_on(saved):
    file = saved(squad(("dog", 3)))
    assert read_squad(file, "repair") == []
    assert read_squad(file, "score")[0][4:] == (("dog",), None)


def test_a_further_reference_may_have_no_place(saved):
    (question,) = read_squad(saved(squad(("a kitten", -1), ("cat", 3))), "locate")
    assert (question.answers, question.span) == (("a kitten", "cat"), (3, 6))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (squad(("cat", "3")), "line 12: an answer needs"),
        (squad(("cat", 3.5)), "line 12: an answer needs"),
        (squad(("cat", float("nan"))), "line 12: an answer needs"),
        (squad((" ", 1)), "line 12: an answer needs"),
        (squad(question=None), 'line 8: "question" must be a string'),
        (squad(answers=["cat"]), 'line 8: "answers" must hold objects'),
        (squad().replace('"answers"', '"answer"'), 'line 8: this object has no "answers"'),
        (squad().replace("context", "text"), 'line 5: this object has no "context"'),
        (squad()[:-3], "line 17: this is not valid JSON"),
        ("text\tlabel\n", "line 1: this is not valid JSON"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_named_with_its_line(saved, content, message):
    with pytest.raises(BertsmithError, match=message):
        read_squad(saved(content), "locate")


@pytest.mark.parametrize(
    ("references", "answer", "expected"),
    [
        (["The Cat!"], "a cat", (1, 1)),
        (["big black cat", "cat and dog"], "black cat", (0, 0.8)),
        (["cat cat dog"], "cat", (0, 0.5)),
        (["1990–1995"], "19901995", (0, 0)),  # SQuAD removes only ASCII's punctuation.
        (["《北京大学》"], "北京大学。", (1, 1)),
        (["北京大学"], "南京", (0, 1 / 3)),
        (["2008年"], "2008", (0, 2 / 3)),
        (["cat"], "", (0, 0)),
        ([], "", (1, 1)),
        ([], "cat", (0, 0)),
    ],
)
def test_exact_match_and_f1(references, answer, expected):
    assert score_answer(Question(1, None, "?", "", tuple(references)), answer) == pytest.approx(expected)
