import csv
import gc
import gzip
import io
import json
import math
import re
import tracemalloc

import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from bertsmith.errors import BertsmithError
from bertsmith.files import lines
from bertsmith.readers import data_file
from bertsmith.readers.columns import Columns
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.labelled import read_table
from bertsmith.readers.texts import read_unlabelled
from tests.text.saving import parquet, zstd

LABELLED = Columns(labelled=True)
CLEAN = "text\tlabel\na fine film\t1\ndull, très dull\t0\n"
ROWS = [(("a fine film",), "1"), (("dull, très dull",), "0")]
reusing_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def read(file, columns=LABELLED):
    return [(row.texts, row.label) for row in read_table(file, columns).examples]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        "Reviews, 2024\n\n" + CLEAN + "\t\n \n",
        CLEAN.replace("\n", "\t\n"),
        CLEAN.replace("1\n", "1\ntext\tlabel\n"),
        CLEAN.replace("1\n", '1\n\ufeff"Text"\tLABEL\n'),
        "text\tlabel\na fine film\t1\nlabel\ttext\n0\tdull, très dull\n",
        zstd.compress(CLEAN.encode()),
        parquet([{"text": text, "label": int(label), "photo": b"\xff"} for (text,), label in ROWS]),
        'Text, Label\na fine film, 1\n"dull, très dull", 0\n',
        ',label,sentence\n0,1.0,a fine film\n1,0.0,"dull, très dull"\n',
        "sep=;\nreview;Gold Label;stars\na fine film;1;4,5\n;;\ndull, très dull; 0 ;1\n",
        '"text"\t"label"\n"a fine film"\t"1"\n"dull, très dull"\t"0"\n',
        '{"text": "a fine film", "label": 1}\n\n{"label": "0", "text": "dull, tr\\u00e8s dull", "x": [{}]}',
        json.dumps([{"text": text, "label": float(label)} for (text,), label in ROWS], indent=2),
    ],
)
def test_a_table_saved_in_another_way_reads_the_same(saved, content):
    assert read(saved(content)) == ROWS


def test_flags_name_columns_headers_and_encodings(saved):
    assert read(saved(CLEAN.encode("cp1252"), "cp1252")) == ROWS
    headerless = saved("x\t1\t\ta fine film\ny\t0\t*\tdull, très dull\n")
    assert read(headerless, Columns(True, header=["source", "label", "", "text"])) == ROWS
    named = Columns(True, texts=["B", "a"], label="y")
    assert read(saved("a,b,text,y,label\n1,2,3,4,5\n"), named) == [(("2", "1"), "4")]


@pytest.mark.parametrize(
    "header", ["sentence1,sentence2,gold_label", "question,sentence,label", "#1 String,#2 String,Quality"]
)
def test_pairs_are_found_by_their_usual_names(saved, header):
    assert read(saved(f"{header}\na,b,c\n")) == [(("a", "b"), "c")]


def test_remembered_columns_come_before_the_usual_ones(saved):
    columns = Columns(False, remembered=["title"])
    assert read(saved("text,title\na,b\n"), columns) == [(("b",), None)]
    assert read(saved("text\na\n"), columns) == [(("a",), None)]


@pytest.mark.parametrize("texts", [['"Yes," he said', "no"], ['"it opens', "between", 'it closes"']])
def test_stray_quotes_between_tabs_are_text(saved, caplog, texts):
    content = "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts)
    assert read(saved(content)) == [((text,), "x") for text in texts]
    assert ('line 2: the " on line 4 could end a cell' in caplog.text) == (len(texts) == 3)


@pytest.mark.parametrize("other", ["plain", '"opens', 'in "the" middle', '"a" and "b"', '"quoted"'])
def test_a_cells_quotes_do_not_depend_on_other_rows(saved, other):
    rows = read(saved(f'text\tlabel\n"say ""yes"""\tx\n{other}\tx\n"Yes," he said\tx\n"two\nlines"\tx\n'))
    assert [rows[0], *rows[2:]] == [((text,), "x") for text in ('say "yes"', '"Yes," he said', "two\nlines")]


@pytest.mark.parametrize("above", ["loved it\n", "loved it\n\nhated it\n"])
def test_a_row_with_one_usual_name_is_not_taken_for_a_header(saved, above):
    with pytest.raises(BertsmithError, match="line 1: found no text column"):
        read(saved(f"{above}price, content, size\nslow, dull, long\n"), Columns(False))


def test_lines_above_the_header_are_not_left_out_in_silence(saved, caplog):
    assert len(read(saved("Reviews\n" + CLEAN), Columns(False))) == 2
    assert "line 2: this is the header, so the lines above it are left out" in caplog.text


def test_labels_can_be_named_or_ignored(saved):
    rows = [{"text": "a", "label": label} for label in (1, -1, 0, None)]
    named = [(("a",), "good"), (("a",), "bad")]
    columns = Columns(True, class_names=["bad", "good"], ignored=["-1", ""])
    assert read(saved(json.dumps(rows)), columns) == named
    stored = saved(parquet(rows, features={"label": {"names": ["bad", "good"], "_type": "ClassLabel"}}))
    assert read(stored, Columns(True, ignored=["-1", ""])) == named


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ('\n{"text": "a", "x": {}}\n\n{"text": "b"}{"text": "c"}', [2, 4, 4]),
        ('\n[{"text": "}", "x":\n{}},\n{"text": "b"}]', [2, 4]),
        ('{\n"text": "a"\n}\n{\n"text": "b"\n}', [1, 4]),
    ],
)
def test_a_json_row_is_on_the_line_where_it_opens(saved, content, numbers):
    assert [row.line for row in read_table(saved(content), Columns(False)).examples] == numbers


def test_a_new_key_in_each_row_costs_little_memory(saved):
    file = saved("".join(f'{{"text": "a", "label": 1, "k{n}": 0, "id": NaN}}\n' for n in range(3000)))
    tracemalloc.start()
    rows, _ = read_table(file, LABELLED)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ([row.id for row in rows], peak < 10e6) == ([None] * 3000, True)


@pytest.mark.parametrize("content", [gzip.compress(b"\n" * 2_000_000), parquet([{"text": ""}] * 101)])
def test_too_many_lines_are_refused(saved, monkeypatch, content):
    monkeypatch.setattr(data_file, "MAX_LINES", 100)
    with pytest.raises(BertsmithError, match=r"limit (of|is) 100\b.*Split it"):
        read(saved(content))


@pytest.mark.parametrize("text", ["é" * 101, ["é" * 60, "é" * 41], {"inner": "é" * 101}])
def test_parquet_has_the_limit_of_a_line(saved, monkeypatch, text):
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 100)
    assert len(read(saved(parquet([{"text": "é" * 100}] * 3)), Columns(False))) == 3
    with pytest.raises(BertsmithError, match="row 3: this row is longer than the limit of 100 characters"):
        read(saved(parquet([{"text": None}, {"text": None}, {"text": text}])), Columns(False))


def test_parquet_has_the_limit_of_a_file(saved, monkeypatch):
    monkeypatch.setattr(data_file, "MAX_CHARACTERS", 100)
    with pytest.raises(BertsmithError, match=r"over the limit of .* 100 characters"):
        read(saved(parquet([{"text": "a" * 20}] * 6)), Columns(False))


def test_a_long_text_that_parquets_rows_share_is_not_copied_for_each(saved):
    shared = pyarrow.DictionaryArray.from_arrays([0] * 128, ["a" * 17_000_000])
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"text": shared}), content, store_schema=False)
    usual = pyarrow.default_memory_pool()
    pyarrow.set_memory_pool(pool := pyarrow.proxy_memory_pool(usual))
    try:
        with pytest.raises(BertsmithError, match="row 1: this row is longer than the limit of 16,000,000"):
            read(saved(content.getvalue()), Columns(False))
    finally:
        pyarrow.set_memory_pool(usual)
        gc.collect()  # Nothing may outlive the pool.
    assert 17e6 < pool.max_memory() < 500e6


def test_the_columns_that_are_read_are_named(saved, caplog):
    caplog.set_level("INFO")
    read(saved("idx,premise,hypothesis,genre,label\n1,a,b,c,d\n"))
    said = (
        "the text from columns premise, hypothesis, the label from column label, "
        "the id from column idx. Not read: genre."
    )
    assert said in caplog.text


@pytest.mark.parametrize("save", [json.dumps, parquet])
@pytest.mark.parametrize("other", ["The ferry runs on working days only.", "渡轮只在工作日运行。"])
def test_a_second_text_is_not_dropped_in_silence(saved, save, other):
    file = saved(save([{"question": "is it sunday", "passage": other, "label": True}]))
    with pytest.raises(BertsmithError, match=r"both question and passage hold text.*--text_pair_column"):
        read(file)
    assert read(file, Columns(True, texts=["question"])) == [(("is it sunday",), "true")]
    assert read(file, Columns(True, texts=["question", "passage"])) == [(("is it sunday", other), "true")]


def test_names_dates_and_addresses_are_no_second_text(saved):
    header = "text,label,label_text,date,user,url\n"
    row = "a,1,my card is not working,Mon Apr 06 22:19:45 PDT 2009,Ada King,http://a.example/b/c/d/e\n"
    assert read(saved(header + row)) == [(("a",), "1")]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN + "dull\t0\tsource\tpage\n",
        CLEAN + '"dull"\t0\tsource\n',
        "label\ttext\n1\ta fine film\n0\tdull, très dull\n0\tdull\tsource\n",
        'text,label\na fine film,1\n"dull, très dull",0\ndull,0,source\n',
    ],
)
def test_further_cells_at_the_end_of_a_row_are_not_read(saved, content):
    assert read(saved(content)) == [*ROWS, (("dull",), "0")]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN + "a tab\tin the text\t0\n",
        CLEAN + "no label\n",
        CLEAN + "no label\t\n",
        'label,text\n1,a fine film\n0,"dull, très dull"\n0,dull, and cut\n',
        'text,label\na fine film,1\n"dull, très dull",0\n"not closed,1\n',
        '{"text": "a fine film", "label": 1}\n{"text": "dull, très dull", "label": 0}\n\n{"text": ',
        '{"text": "a fine film", "label": 1}\n{"text": "dull, très dull", "label": 0}\n\n{"label": 0}',
    ],
)
def test_a_broken_row_is_refused_or_counted(saved, caplog, content):
    with pytest.raises(BertsmithError, match=r"line 4: .*--skip_bad_lines"):
        read(saved(content), Columns(True, skip_bad_lines=False))
    assert read(saved(content), Columns(True, skip_bad_lines=True)) == ROWS
    assert re.search(r"--skip_bad_lines leaves out 1 row, first .*line 4", caplog.text)


def test_rows_keep_their_line_and_id(saved):
    rows, _ = read_table(saved('id,text\n7,"two\nlines"\n\n8,' + "long " * 40_000), Columns(False))
    assert [(row.line, row.id, len(row.texts[0])) for row in rows] == [(2, "7", 9), (5, "8", 200_000)]
    assert csv.field_size_limit() == 131_072


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "no label\n", "line 4: this row has 1 column, and the header has 2"),
        (CLEAN + '"stray quote\t1\nno label\n', "line 5: this row has 1 column"),
        (CLEAN + "text\t \n", "line 4: the label is empty"),
        ("text,label\none, two,1\n", "line 2: this row has 3 columns.*Put quotes"),
        ('text,label\nfine,1\n"never closed,1\nfine,0\n', "line 3: a quoted cell does not end"),
        ("a fine film\t1\n", "line 1: found no text column among 'a fine film', '1'.*--column_names"),
        ("text,stars\na,1\n", "line 1: found no label column.*--label_column"),
        ("text,review,label\na,b,1\n", "the text could be text or review. Choose with --text_column"),
        ("text,label,class\na,1,2\n", "the label could be label or class. Choose with --label_column"),
        ("text,Text,label\na,b,1\n", "several columns are named text"),
        ('{"text": "a", "label": 1}\n{"text": "b"}', "line 2: there is no label"),
        ('{"text": "a", "label": [1, 2]}', "line 1: the label is a list"),
        ('{"text": "a", "label": 1}\n{"text": "b",\n', "line 2: this is not valid JSON"),
        ('{"text": "a", "label": 1}\n7', "line 2: this is not an object"),
        ('{"text": ' + "[" * 100_000, "line 1: this is not an object"),
        ('{"text": "a", "label": 1}\n{"text": NaN, "label": 0}', "line 2: there is no text"),
        (
            parquet([{"text": "a", "label": 1.0}, {"text": "b", "label": math.nan}]),
            "row 2: there is no label",
        ),
        (parquet([{"text": "a", "label": 1}])[:-9], "damaged or cut off"),
        (CLEAN + "sentence\tclass\n", "line 4: this is the header of another table"),
        (CLEAN.encode("cp1252"), r"line 3: .* --input_encoding \(such as gb18030 or cp1252\)\.$"),
    ],
    ids=range(20),
)
def test_a_bad_table_is_named_with_its_line(saved, content, message):
    file = saved(content)
    with pytest.raises(BertsmithError, match=message) as refusal:
        read(file)
    assert str(refusal.value).startswith(file.path)


@reusing_files
@given(st.lists(st.text('ab "\t\n,;|北{', min_size=1), min_size=1), st.sampled_from("\t,;|"))
def test_what_a_spreadsheet_writes_is_read_back(saved, texts, separator):
    content = io.StringIO()
    rows = [(f"x{text}", "yes") for text in texts]
    # Such a cell has the same bytes as rows with two stray quotes, and gets the warning that is tested above.
    assume(separator != "\t" or not any(re.match(r".*\t.+\n", text) for text in texts))
    csv.writer(content, delimiter=separator).writerows([("text", "label"), *rows])
    assert read(saved(content.getvalue())) == [((text,), label) for text, label in rows]


@reusing_files
@given(st.lists(st.sampled_from(["text", "label", *'"\t\n,{}[]: \0'])).map("".join))
def test_any_content_is_read_or_refused(saved, content):
    try:
        assert all(label for _, label in read(saved(content)))
    except BertsmithError as error:
        assert str(error).startswith(saved(content).path)


def test_unlabelled_rows_like_the_training_files_are_a_table_under_any_name(tmp_path):
    def texts(content):
        (tmp_path / "rows.txt").write_text(content)
        columns = Columns(labelled=False, header=["text", "label"], known={"a", "b"})
        return [row.texts[0] for row in read_unlabelled(DataFile(str(tmp_path / "rows.txt")), columns)]

    assert texts('one,a\n"two, or so",b\n') == ["one", "two, or so"]
    assert texts("one, then\ntwo, or so\n") == ["one, then", "two, or so"]
