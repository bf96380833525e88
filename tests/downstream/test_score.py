import math

import pytest

from bertsmith.downstream.fill_mask import fill_mask
from bertsmith.model.task_heads import TaskInfo
from tests.finetuning.samples import read_predictions
from tests.formats.models import random_model, save_run


def by_fill_mask(model, words):
    total = 0
    for place, word in enumerate(words):
        (candidates,) = fill_mask(model, " ".join([*words[:place], "[MASK]", *words[place + 1 :]]), top_k=999)
        total += math.log(dict(candidates)[word])
    return total


def test_each_token_is_masked_in_turn_and_a_long_line_is_scored_in_parts(cli, tmp_path):
    model, short, other = random_model(), ["the", "cat", "sat"], ["dog", "ran", "on"]
    (tmp_path / "lines").write_text(f"{' '.join(short)}\n \n北\n{' '.join(short + other)}\n")
    paths = {"input_file": tmp_path / "lines", "output_file": tmp_path / "out"}
    outcome = cli(
        "score", checkpoint=save_run(model, tmp_path / "run"), max_seq_length=6, batch_tokens=12, **paths
    )

    lines, first = read_predictions(tmp_path / "out"), by_fill_mask(model, short)
    expected = [first, 0, by_fill_mask(model, ["北"]), first + by_fill_mask(model, other)]
    assert [each["pseudo_log_likelihood"] for each in lines] == pytest.approx(expected, abs=1e-4)
    assert [(each["line"], each["tokens"]) for each in lines] == [(1, 3), (2, 0), (3, 1), (4, 6)]
    assert [each["pseudo_perplexity"] for each in lines[:2]] == [
        pytest.approx(math.exp(-first / 3), rel=1e-4),
        None,
    ]
    printed = dict(line.split() for line in outcome.out.splitlines())
    assert float(printed["pseudo_perplexity"]) == pytest.approx(math.exp(-sum(expected) / 10), rel=1e-4)
    assert "Lines of over 4 tokens: 1" in outcome.err


def test_a_table_is_scored_by_its_text_column(cli, tmp_path):
    model = random_model()
    (tmp_path / "rows.tsv").write_text("id\tsentence\tlabel\n7\tthe cat\tdog\n")
    paths = {"input_file": tmp_path / "rows.tsv", "output_file": tmp_path / "out"}
    cli("score", checkpoint=save_run(model, tmp_path / "run"), **paths)
    (row,) = read_predictions(tmp_path / "out")
    assert (row["line"], row["id"], row["tokens"]) == (2, "7", 2)
    assert row["pseudo_log_likelihood"] == pytest.approx(by_fill_mask(model, ["the", "cat"]), abs=1e-4)


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        (TaskInfo("qa"), "cat", "has no masked-LM head"),
        (None, "\n \n", "has no text"),
        (None, "text1,text2\na,b\n", "has pairs"),
    ],
)
def test_what_cannot_be_scored_is_refused(cli, tmp_path, task, text, message):
    (tmp_path / "lines").write_text(text)
    paths = {"input_file": tmp_path / "lines", "output_file": tmp_path / "out"}
    assert (
        message
        in cli("score", status=1, checkpoint=save_run(random_model(task), tmp_path / "run"), **paths).err
    )
    assert not (tmp_path / "out").exists()
