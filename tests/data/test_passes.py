import json

import pytest

from bertsmith.data import passes
from bertsmith.data.options import OriginalCreateDataOptions
from tests.data.support import numbered_corpus, random_documents


@pytest.mark.parametrize(
    ("tokens", "expected"), [(1, 10), (25_000_000, 10), (50_000_000, 5), (125_000_001, 1), (10**10, 1)]
)
def test_a_larger_corpus_gets_fewer_passes(tokens, expected):
    assert passes.default_passes(tokens) == expected


def test_the_choice_is_said_and_stored_and_the_flag_wins(create, tmp_path, monkeypatch):
    def stored():
        return json.loads((tmp_path / "out/train.manifest.json").read_text())["options"]["dupe_factor"]

    monkeypatch.setattr(passes, "_TOKENS_IN_ALL_PASSES", 1)
    log = create().err
    assert "Making 1 pass over" in log and "chosen by the corpus's size" in log and stored() == 1
    log = create(dupe_factor=3).err
    assert "Making 3 passes over" in log and "chosen" not in log and stored() == 3
    assert OriginalCreateDataOptions(input_file="a", vocab_file="b", output_file="c").dupe_factor == 10


@pytest.mark.parametrize(
    ("documents", "flags"),
    [
        (random_documents(60), {}),
        (random_documents(60), {"next_sentence_prediction": False}),
        (random_documents(60), {"max_seq_length": 512}),
        ([[12]] * 1000, {}),
    ],
    ids=["pairs", "no pairs", "long", "short texts"],
)
def test_the_disk_is_forecast_within_a_third(tmp_path, monkeypatch, documents, flags):
    forecasts = []

    def note(settings, *, was_chosen, **sizes):
        forecasts.append(passes.estimate_bytes(settings, **sizes)[0])

    monkeypatch.setattr(passes, "log_plan", note)
    summary = numbered_corpus(tmp_path, documents).create(tmp_path / "train", hold_out=False, **flags)
    assert forecasts == [pytest.approx(summary.shards[0].size, rel=1 / 3)]
