import pytest

from bertsmith.errors import BertsmithError
from bertsmith.finetuning.readers.conll import find_entities, read_conll, read_plain_sentences

CLEAN = "#\tO\nAda\tB-PER\nKing\tI-PER\n\n#tag\tO\n北京\tB-LOC\n1\tO\n"
SENTENCES = [("# Ada King", ["O", "B-PER", "I-PER"]), ("#tag北京1", ["O", "B-LOC", "O"])]
NUMBERED = (
    "# newdoc\n# text = # Ada\tKing O\n1\t#\tO\t-\t-\n2\tAda\tB-PER\t-\tme\n3\tKing\tI-PER\t-\tme\n\n"
    "# sent_id = 2\n1\t#tag\tO\t-\t-\n2\t北京\tB-LOC\t-\tme\n3\t1\tO\t-\t-\n"
)


def read(file, labelled=True, **columns):
    return [("".join(words), tags) for _, words, tags in read_conll(file, labelled=labelled, **columns)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        NUMBERED,
        CLEAN.replace("\t", "  "),
        CLEAN.replace("\n\n", "\n\t\n \n").rstrip(),
        "\ufeff" + CLEAN.replace("\n", " \r\n"),
        "-DOCSTART- -X- -X- O\n\n" + CLEAN.replace("\t", " NNP B-NP "),
    ],
)
def test_each_layout_reads_the_same(saved, content):
    assert read(saved(content)) == SENTENCES


@pytest.mark.parametrize("content", [CLEAN, NUMBERED, "#\nAda\nKing\n\n#tag\n北京\n1\n"])
def test_prediction_needs_no_tags(saved, content):
    assert read(saved(content), labelled=False) == [(text, None) for text, _ in SENTENCES]


def test_a_word_may_be_a_space_or_hold_one(saved):
    (sentence,) = read_conll(saved("New York\tB-LOC\n \tO\n\u3000\tO\n"), labelled=True)
    assert ([word.strip() for word in sentence.words], sentence.tags) == (
        ["New York", "", ""],
        ["B-LOC", "O", "O"],
    )


def test_columns_can_be_chosen(saved):
    file = saved("B-ORG B-LOC Rome\nI-ORG O FC\n")
    assert read(file, word_column="3", tag_column="2") == [("Rome FC", ["B-LOC", "O"])]
    with pytest.raises(BertsmithError, match=r"--label_column is 4, but .* has columns 1 to 3"):
        read(file, tag_column="4")


@pytest.mark.parametrize(
    ("content", "labelled", "message"),
    [
        (CLEAN + "word\n", True, "line 8: this line has 1 column, and most have 2"),
        (CLEAN + "word\t0\n", True, "line 8: '0' is not a tag"),
        ("a\tDET\ncat\tNOUN\n", True, "line 1: no column holds tags"),
        ("Rome B-ORG B-LOC\n", True, "line 1: the tags could be in column 2 or 3"),
        ("Ada lives in Rome\n", False, "line 1: cannot tell which column.*--plain_text"),
        ("Ada lives\nin Rome\ntoo\n", False, "line 3: .*--plain_text"),
    ],
)
def test_bad_columns_are_named_with_their_line(saved, content, labelled, message):
    with pytest.raises(BertsmithError, match=message):
        read(saved(content), labelled)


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
