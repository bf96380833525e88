import json

import numpy as np
import pytest

from bertsmith.records.serializing import encode_records
from tests.data.support import FIXTURES, MASK, UNK, is_masked, read, unmasked

ORIGINAL, VOCAB = FIXTURES / "original.tfrecord", FIXTURES / "vocab.txt"


def test_metrics_for_the_originals_records(cli):
    report, features = json.loads(cli("inspect", ORIGINAL, vocab_file=VOCAB, json=True).out), read(ORIGINAL)
    lengths, ids, chosen = features["input_mask"].sum(axis=1), unmasked(features), is_masked(features)
    expected = {
        "records": 31,
        "max_seq_length": 32,
        "max_predictions_per_seq": 5,
        "min_length": lengths.min(),
        "median_length": np.median(lengths),
        "mean_length": lengths.mean(),
        "padding_share": 1 - features["input_mask"].mean(),
        "masked_share": chosen.sum() / lengths.sum(),
        "mask_token_share": (features["input_ids"][chosen] == MASK).mean(),
        "unchanged_share": (features["input_ids"] == ids)[chosen].mean(),
        "random_next_share": features["next_sentence_labels"].mean(),
        "unknown_share": (ids == UNK).sum() / lengths.sum(),
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected)
    assert expected["unknown_share"] > 0


def test_examples_are_words_with_a_vocabulary_and_ids_without(cli):
    features, tokens = read(ORIGINAL), VOCAB.read_text().split()
    shown, label = (
        features["input_ids"][0, features["masked_lm_positions"][0, 0]],
        features["masked_lm_ids"][0, 0],
    )
    assert f" {tokens[shown]}→{tokens[label]} " in cli("inspect", ORIGINAL, vocab_file=VOCAB).out
    bare = cli("inspect", ORIGINAL).out
    assert f" {shown}→{label} " in bare and "give --vocab_file" in bare


def test_tokens_cannot_steer_the_terminal(cli, tmp_path):
    (tmp_path / "vocab").write_text(VOCAB.read_text().replace("\nthe\n", "\n[red]\x1b[2J\n"))
    assert "[red]\\x1b[2J" in cli("inspect", ORIGINAL, vocab_file=tmp_path / "vocab").out


def test_a_sample_is_spread_over_the_shards(create, cli, tmp_path):
    create(num_shards=4, dupe_factor=40)
    out = cli("inspect", tmp_path / "out", max_records=20).out
    assert "in 4 files" in out and "20 records; --max_records=0" in out and "lower-cased" in out


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_verify_names_every_damaged_shard(create, cli, tmp_path, compression):
    create(num_shards=4, compression=compression)
    assert "all intact" in cli("inspect", tmp_path / "out", verify=True).out
    shards = sorted(tmp_path.glob("out/train-*"))
    data = bytearray(shards[1].read_bytes())
    data[len(data) // 2] ^= 1
    shards[1].write_bytes(data)
    shards[3].unlink()
    error = cli("inspect", tmp_path / "out", verify=True, status=1).err.partition("error:")[2]
    assert [shard.name in error for shard in shards] == [False, True, False, True]


def test_verify_notices_whole_records_in_another_order(create, cli, tmp_path):
    create()
    path = tmp_path / "out" / "train"
    path.write_bytes(encode_records({name: values[::-1] for name, values in read(path).items()}))
    assert "does not have the checksum" in cli("inspect", path, verify=True, status=1).err


def test_refusals(cli, tmp_path):
    features, path = read(ORIGINAL), tmp_path / "records"
    wider = {name: np.hstack([values, values]) for name, values in features.items()}
    wider["next_sentence_labels"] = features["next_sentence_labels"]  # Several would mean packed records.
    for content, message in [
        (encode_records({"label_ids": features["input_ids"]}), "not for pretraining"),
        (encode_records(features | {"masked_lm_positions": features["masked_lm_ids"] + 32}), "32 tokens"),
        (encode_records(features | {"input_ids": features["input_ids"] + 500}), "Give the vocabulary"),
        (ORIGINAL.read_bytes() + encode_records(wider), "mixes sizes"),
    ]:
        path.write_bytes(content)
        assert message in cli("inspect", path, vocab_file=VOCAB, status=1).err
    assert "training run" in cli("inspect", ORIGINAL, plot=tmp_path / "curves.png", status=1).err


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("count", 5, "records, but its manifest says 5."),
        ("count", "many", "is damaged"),
        ("max_seq_length", 16, "has max_seq_length 128, but its manifest says 16."),
        ("max_predictions_per_seq", 21, "has max_predictions_per_seq 20, but its manifest says 21."),
    ],
)
def test_verify_compares_the_manifests_numbers_with_the_records(create, cli, tmp_path, key, value, message):
    create()
    manifest = json.loads((path := tmp_path / "out" / "train.manifest.json").read_text())
    (manifest["shards"][0] if key == "count" else manifest["options"])[key] = value
    path.write_text(json.dumps(manifest))
    assert message in cli("inspect", path, verify=True, status=1).err
