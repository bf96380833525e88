"""Files for search: every layout gives the same queries and passages, or a message."""

import csv
import io
import json

import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from bertsmith.errors import BertsmithError
from bertsmith.readers.columns import Columns
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.search import Collection, read_search
from bertsmith.readers.search_columns import SearchColumns
from bertsmith.readers.search_corpus import SearchCorpus

POSITIVES = ["It goes north.", 'It\'s at the "pier", daily.']
NEGATIVES = ["Bread is baked.", "Mills turn.", "北京"]
TRIPLETS = [("where", POSITIVES[at % 2], NEGATIVES[at]) for at in range(3)]


def as_csv(row):
    text = io.StringIO()
    csv.writer(text).writerows([row.keys(), row.values()])
    return text.getvalue()


def as_parquet(row):
    content = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist([row]), content)
    return content.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return DataFile(str(tmp_path / name))

    return save


@pytest.fixture
def read(saved):
    def run(content, corpus=None, queries=None, negatives=(), skip=False, **columns):
        collection = Collection(corpus and saved(*corpus), queries and saved(*queries), skip)
        chooser = SearchColumns(Columns(labelled=True, skip_bad_lines=skip, **columns), negatives)
        return read_search(saved("file", content), chooser, collection)

    return run


def numbered(name, texts):
    return {f"{name}{number}": text for number, text in enumerate(texts, 1)}


@pytest.mark.parametrize("write", [json.dumps, as_csv, as_parquet])
@pytest.mark.parametrize(
    "row",
    [
        {"query": "where", "pos": POSITIVES, "neg": NEGATIVES, "pos_scores": [1, 2], "query_id": 7},
        {"Question": "where", "positives": POSITIVES, "hard_negatives": NEGATIVES, "source": "faq"},
        {"anchor": "where", **numbered("positive_", POSITIVES), **numbered("negative_", [*NEGATIVES, ""])},
        {"query": "where", "passage": POSITIVES, "negative": NEGATIVES[0], "negative 2": NEGATIVES[1:]},
    ],
)
def test_every_positive_and_negative_is_in_some_example(read, write, row):
    assert [example.texts for example in read(write(row))] == TRIPLETS


def test_lists_as_numpy_prints_them_and_passages_with_titles(read):
    row = {"query": "where", "pos": str(np.array(POSITIVES)), "neg": json.dumps(NEGATIVES)}
    assert [example.texts for example in read(as_csv(row))] == TRIPLETS
    row = {"question": "q", "positive_ctxs": [{"title": "T", "text": "a"}], "negative_ctxs": [{"text": "b"}]}
    assert [example.texts for example in read(json.dumps(row | {"answers": ["x"]}))] == [("q", "T a", "b")]


def test_named_columns_are_read_and_no_others(read):
    content = "q,a,bad_1,bad_2,worse,score\nwhere,north,x,y,z,0"
    assert [each.texts for each in read(content, texts=["q", "a"])] == [("where", "north")]
    assert [each.texts[2] for each in read(content, texts=["q", "a"], negatives=["bad", "worse"])] == [*"xyz"]
    with pytest.raises(BertsmithError, match="these pairs have a score"):
        read("q,a,score\nwhere,north,0", texts=["q", "a"], label="scoer")


def test_a_named_grade_makes_negatives_of_the_pairs_that_are_no_match(read):
    content = "query,passage,relevance\nq,a,2\nr,c,0\nq,b,0\nq,d,1.0\nq,e,-1"
    found = [(each.texts, each.grade) for each in read(content, label="relevance")]
    assert found == [(("q", "a", "b"), 2), (("q", "d", "e"), 1), (("r", "c"), 0)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("query,passage,relevance\nq,a,1\nq,b,0", "give --label_column=relevance"),
        ("sentence1,sentence2,similarity_score\nq,a,4.5\nq,b,0", "every pair would count as a match"),
        ("sentence_a,sentence_b,label\nq,a,0", "give --label_column=label"),
        ("question,sentence,label\nq,a,0", "give --label_column=label"),
        ("Quality\t#1 String\t#2 String\n0\tq\ta", "give --label_column=Quality"),
        ("query,text,label\nq,a,0\nr,b,1", "text and query may be a pair"),
        ("question,response,label\nq,a,0\nr,b,1", "question and response may be a pair"),
        ("query,passage,label_id\nq,a,1\nq,b,0", "have a label_id"),
        ("query,passage,type\nq,a,positive\nq,b,negative", "have a type"),
        ('{"query": "q", "passage": "a", "metadata": {"relevance": 0}}', "have a metadata"),
        ('{"query": "q", "context": [{"text": "a", "is_selected": 0}]}', "says that it is none"),
        ('{"query": "q", "pos": "a text", "negatives": [17, 523]}', "negatives in .* are ids"),
        ("question,answer,wrong_answer\nq,Paris,Rome", "wrong_answer holds text"),
        pytest.param(
            '{"query": "q", "pos": "a"}\n' * 1000 + '{"query": "q", "pos": "b", "label": 0}',
            "have a label",
            id="a late name",
        ),
        ("query,passage,valid\nq,a,True\nq,b,False", "have a valid"),
        ("query,passage,esci\n" + "q,a,E\nq,b,I\n" * 2, "have a esci"),
        ('{"query": "q", "passage": "a", "decoys": ["b"]}', "decoys holds text"),
        ("query,passage,other\nq,a,this is a long text", "other holds text"),
        ("question,context,answer\nq,a,b", "question with context or question with answer"),
        ("query\tpassage\nq\ta\t0", "line 2: this row has 3 columns"),
        ('{"query": ["q", "r"], "passage": "a"}', "the query is a list"),
        ("query,pos\nq,\"[{'text': 'a'}]\"", "not a list of plain texts"),
        ("query,positive,negative\n100,5000,9000", "--corpus_file and the queries as --query_file"),
        ("query,passage\nwhere,doc-7\nwhy,MED_10", "has ids where texts would be"),
        ("query,passage\n17,a text\n18,another", "has ids where texts would be"),
        ("query-id\tcorpus-id\tscore\nq\ta\t1", "has ids where texts would be"),
        ("1 0 a 1\n1 0 b 0", "has ids where texts would be"),
        ("1\t7\t1", "--column_names=query_id,corpus_id,score"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(read, content, message):
    with pytest.raises(BertsmithError, match=message):
        read(content)


def test_columns_that_describe_a_pair_are_passed_over(read):
    content = (
        ",docId,url,year,author,shop,query,passage\n0,7,a.org,2020,Ann,x,E42,a\n1,8,b.org,2021,Bo,x,E43,b"
    )
    assert [example.texts for example in read(content)] == [("E42", "a"), ("E43", "b")]


BEIR_CORPUS = [{"_id": "9", "title": "T", "text": "a"}, {"_id": 10, "title": "", "text": "b"}]
CORPORA = [
    ("corpus.jsonl", "\n".join(map(json.dumps, BEIR_CORPUS))),
    ("collection.tsv", "9\tT a\n\n10\tb\n"),
    ("corpus.txt", "\ufeff9\tT a\r\n10\tb\r\n"),
    ("corpus.csv", "docid,title,text\n9,T,a\n10,,b\n"),
    ("corpus.json", json.dumps([{"id": "9", "contents": "T a"}, {"id": "10", "contents": "b"}], indent=1)),
]
QUERIES = ("queries.tsv", "1\twhere\n2\tunasked\n")


@pytest.mark.parametrize("corpus", CORPORA)
@pytest.mark.parametrize(
    ("content", "header"),
    [
        ("query-id\tcorpus-id\tscore\n1\t9\t2\n1\t10\t0\n", ()),
        ("1 0 9 2\r\n1  Q0\t10 -1 \r\n1 0 absent 0\r\n", ()),
        ('{"qid": 1, "doc_id": 9, "relevance": 2}\n{"qid": 1.0, "doc_id": "10", "relevance": 0}', ()),
        ("1,9,2\n1,10,0", ("query_id", "corpus_id", "score")),
    ],
)
def test_judgements_are_looked_up_in_any_corpus(read, corpus, content, header):
    (example,) = read(content, corpus, QUERIES, header=header)
    # As strings, the id 9 comes after 10.
    assert example[1:] == (("where", "T a", "b"), None, 2, "1", 1)


def test_each_file_gives_its_own_side_of_a_pair(read):
    pairs = ("pairs.csv", "qid,docid,question,answer\n1,9,where,north")
    (example,) = read("1 0 9 1", pairs, pairs)
    assert example.texts == ("where", "north")


def test_the_query_file_shows_that_words_are_ids(read):
    (example,) = read("query,positive\nqa,Ferry", ("c.tsv", "Ferry\tIt sails."), ("q.tsv", "qa\twhat sails"))
    assert example.texts == ("what sails", "It sails.")


def test_lists_in_braces_are_lists(read):
    assert [each.texts[1] for each in read(as_csv({"query": "q", "pos": '{"a b","c d"}'}))] == ["a b", "c d"]


def test_triples_of_ids_are_looked_up_too(read):
    (example,) = read("1\t9\t10", CORPORA[0], QUERIES, header=("query", "positive", "negative"))
    assert example.texts == ("where", "T a", "b")


@pytest.mark.parametrize(
    ("content", "corpus", "queries", "message"),
    [
        ("1 0 9 1\n3 0 9 1", CORPORA[0], QUERIES, "line 2: the query '3' is not in"),
        ("1 0 11 1", CORPORA[0], QUERIES, "passage '11' is not in .* --skip_bad_lines"),
        ("1 0 9 1", ("corpus.txt", "a\nb"), QUERIES, "has no ids"),
        ("1 0 9 1", ("corpus.tsv", "9\ta\n9\tb"), QUERIES, "Two passages in .* have the id '9'"),
        ("1 0 9 1", ("corpus", "<DOC>\n<DOCNO>9</DOCNO>"), QUERIES, "this is markup"),
        ("1 0 9 1", ("corpus.jsonl", '{"id": 9, "words": "a"}'), QUERIES, "found no text column"),
        ("1 0 9 1", ("corpus.csv", "id,abstract,body\n9,a,"), QUERIES, "could be abstract or body"),
        ("1 0 9 1", ("corpus.txt", "9\tT\ta"), QUERIES, "this table has no header"),
        ("1 0 9 1", ("corpus.jsonl", "\n"), QUERIES, "the file is empty"),
        ("1 0 9 1", CORPORA[0], ("queries.tsv", "1\ta\n1\tb"), "another query has the id '1'"),
        ("qid,docid,score\n1,9,0.5", CORPORA[0], QUERIES, "A grade is a whole number"),
    ],
)
def test_judgements_that_do_not_fit_their_files_are_refused(read, content, corpus, queries, message):
    with pytest.raises(BertsmithError, match=message):
        read(content, corpus, queries)


def test_a_corpus_finds_a_passage_by_its_text_and_notices_a_change(saved):
    corpus = SearchCorpus(saved(*CORPORA[0]), skip_bad_lines=False)
    assert [corpus.places_of(text) for text in ("A", "t  a", "b", "c")] == [[1], [1], [0], []]
    saved("corpus.jsonl", CORPORA[0][1] + '\n{"_id": 11, "text": "c"}')
    with pytest.raises(BertsmithError, match="has changed"):
        list(corpus.passages())


WORDS = st.text("ab '\",[]\\é", min_size=1).filter(str.strip)


@given(st.lists(WORDS, min_size=1, max_size=4), st.lists(WORDS, max_size=4))
def test_any_lists_that_pandas_writes_are_read_whole(tmp_path_factory, positives, negatives):
    path = tmp_path_factory.mktemp("lists") / "file.csv"
    path.write_text(as_csv({"query": "q", "pos": positives, "neg": negatives}))
    examples = read_search(DataFile(str(path)), SearchColumns(Columns(labelled=True)), Collection())
    assert [each.texts[1] for each in examples][: len(positives)] == positives
    assert [text for each in examples for text in each.texts[2:]][: len(negatives)] == negatives
