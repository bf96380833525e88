import json

import pytest

from bertsmith.errors import BertsmithError
from bertsmith.finetuning.entities import find_entities
from bertsmith.readers.columns import Columns
from bertsmith.readers.tagged import read_plain_sentences, read_tagged
from tests.text.saving import parquet

CLEAN = "#\tO\nAda\tB-PER\nKing\tI-PER\n\n#tag\tO\n北京\tB-LOC\n1\tO\n"
SENTENCES = [("# Ada King", ["O", "B-PER", "I-PER"]), ("#tag北京1", ["O", "B-LOC", "O"])]
NUMBERED = (
    "# newdoc\n# text = # Ada\tKing O\n1\t#\tO\t-\t-\n2\tAda\tB-PER\t-\tme\n3\tKing\tI-PER\t-\tme\n\n"
    "# sent_id = 2\n1\t#tag\tO\t-\t-\n2\t北京\tB-LOC\t-\tme\n3\t1\tO\t-\t-\n"
)
RECORDS = [
    {"text": "# Ada King", "tokens": ["#", "Ada", "King"], "ner_tags": SENTENCES[0][1]},
    {"text": "#tag北京1", "tokens": ["#tag", "北京", "1"], "ner_tags": SENTENCES[1][1]},
]
NAMES = ["O", "B-PER", "I-PER", "B-LOC"]
BY_NUMBER = [each | {"ner_tags": list(map(NAMES.index, each["ner_tags"]))} for each in RECORDS]


def read(file, labelled=True, **columns):
    return [
        ("".join(each.words), each.tags) for each in read_tagged(file, Columns(labelled, **columns)).examples
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        NUMBERED,
        CLEAN.replace("\t", "  "),
        CLEAN.replace("\n\n", "\n\t\n \n").rstrip(),
        "\ufeff" + CLEAN.replace("\n", " \r\n"),
        "-DOCSTART- -X- -X- O\n\n" + CLEAN.replace("\t", " NNP B-NP "),
        "## columns\tWORD\tTAG\n## s-1\tVitamin B\n"
        + CLEAN.replace("\n\n", "\n\n\ufeff## s-2\t<北京:LOC>\n"),
        "7\t#\tO\n8\tAda\tB-PER\n9\tKing\tI-PER\n\n10\t#tag\tO\n11\t北京\tB-LOC\n12\t1\tO\n",
        NUMBERED.replace("2\tAda", "2-3\tAdaKing\t_\t-\t-\n2\tAda").replace("3\t1", "2.1\tis\t_\t-\t-\n3\t1"),
        "".join(json.dumps(record) + "\n" for record in RECORDS),
        "text_a\tlabel\n# Ada King\tO B-PER I-PER\n#tag\x02北京\x021\tO\x02B-LOC\x02O\n",
        "tokens,ner_tags\n" + "".join(f'"{each["tokens"]}","{each["ner_tags"]}"\n' for each in RECORDS),
        "tokens,tags\n['#' 'Ada' 'King'],['O' 'B-PER' 'I-PER']\n['#tag' '北京' '1'],['O' 'B-LOC' 'O']\n",
        parquet(RECORDS),
        parquet(BY_NUMBER, features={"ner_tags": {"feature": {"names": NAMES, "_type": "ClassLabel"}}}),
    ],
)
def test_each_layout_reads_the_same(saved, content):
    assert read(saved(content)) == SENTENCES


@pytest.mark.parametrize("content", [CLEAN, NUMBERED, "#\nAda\nKing\n\n#tag\n北京\n1\n"])
def test_prediction_needs_no_tags(saved, content):
    assert read(saved(content), labelled=False) == [(text, None) for text, _ in SENTENCES]


def test_a_word_may_be_a_space_or_hold_one(saved):
    (sentence,) = read_tagged(saved("New York\tB-LOC\n \tO\n\u3000\tO\n"), Columns(True)).examples
    assert ([word.strip() for word in sentence.words], sentence.tags) == (
        ["New York", "", ""],
        ["B-LOC", "O", "O"],
    )


def test_columns_can_be_chosen(saved):
    file = saved("B-ORG B-LOC Rome\nI-ORG O FC\n")
    assert read(file, texts=["3"], label="2") == [("Rome FC", ["B-LOC", "O"])]
    with pytest.raises(BertsmithError, match=r"--label_column is 4, but .* has columns 1 to 3"):
        read(file, label="4")


def test_numbers_may_be_the_words_and_a_header_s_word_may_be_the_first(saved):
    assert read(saved("1\tO\n\n1\tO\n")) == [("1", ["O"])] * 2
    assert read(saved("text\nme\n\nnow\n"), labelled=False) == [("text me", None), ("now", None)]


def test_tags_that_are_numbers_need_their_names(saved):
    file = saved(json.dumps(BY_NUMBER))
    assert read(file, class_names=NAMES) == SENTENCES
    with pytest.raises(BertsmithError, match=r"line 1: '0' is not a tag.*--label_names"):
        read(file)


@pytest.mark.parametrize(
    ("content", "labelled", "message"),
    [
        (CLEAN + "word\n", True, "line 8: this line has 1 column, and most have 2"),
        (CLEAN + "word\t0\n", True, "line 8: '0' is not a tag"),
        (CLEAN + "word\tperson\n", True, "line 8: 'person' is not a tag"),
        ("in\tO\nRome\tB_LOC\n", True, "line 2: 'B_LOC' is not a tag"),
        ("word\ttag\nin\tO\nRome\tplace\n", True, "line 1: 'tag' is not a tag"),
        ("a\tDET\ncat\tNOUN\n", True, "line 1: no column holds tags"),
        ("text\tlabel\nin Rome\tO B-LOC\nin Oslo\tO\n", True, "line 3: this row has 2 words and 1 tags"),
        ("Rome B-ORG B-LOC\n", True, "line 1: the tags could be in column 2 or 3"),
        ("Ada lives in Rome\n", False, "line 1: cannot tell which column.*--plain_text"),
        ("Ada lives\nin Rome\ntoo\n", False, "line 3: .*--plain_text"),
    ],
)
def test_bad_columns_are_named_with_their_line(saved, content, labelled, message):
    with pytest.raises(BertsmithError, match=message):
        read(saved(content), labelled)


@pytest.mark.parametrize(
    "content",
    [
        "Ada\tperson\nKing\tperson\nin\tO\nRome\tplace-town\nItaly\tISO\n",
        '{"tokens": ["Ada", "King", "in", "Rome", "Italy"], "tags": "person person O place-town ISO"}',
    ],
)
def test_a_run_of_a_tag_without_a_prefix_is_one_entity(saved, content):
    ((text, tags),) = read(saved(content))
    assert (text, tags) == ("Ada King in Rome Italy", ["person", "person", "O", "place-town", "ISO"])
    assert find_entities(tags) == [("person", 0, 2), ("place-town", 3, 4), ("ISO", 4, 5)]
    assert read(saved(content), labelled=False) == [(text, None)]


def test_plain_sentences_are_split_as_bert_splits_them(saved):
    first, blank, last = read_plain_sentences(saved("Ada's  in U.S.-北京] नमस्ते \n\nx\n"))
    assert first.words == ["Ada", "'", "s", "  in", " U", ".", "S", ".", "-", "北", "京", "]", " नमस्ते"]
    assert (blank.words, last.line) == ([], 3)


@pytest.mark.parametrize(
    "tags",
    ["B-a I-a I-a B-a O B-b", "I-a I-a I-a B-a O I-b", "B-a M-a E-a S-a O S-b", "B-a I-a L-a U-a O U-b"],
)
def test_each_scheme_gives_the_same_entities(tags):
    assert find_entities(tags.split()) == [("a", 0, 3), ("a", 3, 4), ("b", 5, 6)]
