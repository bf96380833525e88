import gzip
import json
import shutil

import pytest

from bertsmith.errors import BertsmithError
from bertsmith.records.sets import open_records
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import Vocabulary
from tests.data.support import FIXTURES

ORIGINAL = (FIXTURES / "original.tfrecord").read_bytes()


@pytest.fixture
def out(create, tmp_path):
    create(num_shards=3, max_seq_length=32, max_predictions_per_seq=5, do_whole_word_mask=True)
    return tmp_path / "out"


@pytest.mark.parametrize("pattern", ["", "/*", "/train", "/train-*", "/train.manifest.json", "/train*"])
def test_every_way_to_name_a_set(out, pattern):
    (out / ".train.lock").touch()
    records = open_records(f"{out}{pattern}")
    assert [shard.path for shard in records.shards] == [f"{out}/train-0000{i}-of-00003" for i in range(3)]
    assert (records.vocabulary, records.casing) == (Vocabulary.load(FIXTURES / "vocab.txt"), Casing())
    assert {source.masking.do_whole_word_mask for source in records.sources.values()} == {True}


@pytest.mark.parametrize("flags", [{}, {"compression": "gzip"}, {"next_sentence_prediction": False}])
def test_records_without_a_manifest_describe_themselves(create, tmp_path, flags):
    create(num_shards=2, max_seq_length=48, max_predictions_per_seq=7, **flags)
    listed = open_records(str(tmp_path / "out"))
    (tmp_path / "out" / "train.manifest.json").unlink()
    bare = open_records(str(tmp_path / "out"))
    assert (bare.shards, bare.fingerprint, bare.vocabulary) == (listed.shards, listed.fingerprint, None)
    assert (bare.max_seq_length, bare.max_predictions_per_seq) == (48, 7)
    assert bare.has_next_sentence == listed.has_next_sentence == flags.get("next_sentence_prediction", True)


def test_a_set_can_be_moved_and_mixed_with_the_originals_records(out, tmp_path):
    count = open_records(str(out)).count
    shutil.move(out, tmp_path / "moved")
    records = open_records(f"{FIXTURES}/original.tfrecord,{tmp_path}/moved")
    assert records.count == count + 31 and records.vocabulary


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "is empty"),
        (b"One sentence.\nAnd another.\n", "is not a TFRecord file"),
        (b"Hi", "is not a TFRecord file"),
        (ORIGINAL[:-3], "is cut off after 30 whole records"),
        (gzip.compress(ORIGINAL)[:-30], "is cut off or damaged"),
    ],
    ids=["empty", "text", "short", "cut", "cut gzip"],
)
def test_files_that_are_not_whole_records(tmp_path, content, message):
    (tmp_path / "given").write_bytes(content)
    with pytest.raises(BertsmithError, match=f"given {message}"):
        open_records(str(tmp_path / "given"))


@pytest.mark.parametrize(
    "flags, message",
    [
        ({"max_seq_length": 64}, r"max_seq_length \(64 and 32\)"),
        ({"do_lower_case": False}, "casing"),
        ({"vocab_file": "longer.txt"}, "vocabularies"),
    ],
)
def test_sets_that_do_not_belong_together(create, out, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "longer.txt").write_text((FIXTURES / "vocab.txt").read_text() + "more\n")
    create(output_file=out / "other", **{"max_seq_length": 32, "max_predictions_per_seq": 5, **flags})
    with pytest.raises(BertsmithError, match=f"other and .*train-00000.* differ in .*{message}"):
        open_records(str(out))


def test_shards_that_disagree_with_their_manifest(out, cli):
    (out / "train-00001-of-00003").rename(stray := out / "train-00001-of-00008")
    with pytest.raises(BertsmithError, match="00008 is not among the shards"):
        open_records(f"{out}/*")
    stray.unlink()
    assert open_records(f"{out}/*").missing == (f"{out}/train-00001-of-00003",)
    assert "missing" in cli("inspect", out / "train").err
    assert "are missing" in cli("pretrain", input_file=out / "train", output_dir=out / "run", status=1).err
    (out / "train-00002-of-00003").write_bytes(ORIGINAL)
    with pytest.raises(BertsmithError, match=f"00002-of-00003 has {len(ORIGINAL):,} bytes"):
        open_records(f"{out}/*")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"format_version": 3}, "Upgrade"),
        ({"options": {}}, "damaged.*max_seq_length"),
        ({"shards": 3}, "damaged"),
        ({"obsolete": ["../precious"]}, "not in its folder"),
        ({"vocabulary": {"sha256": "0", "tokens": ["[UNK]", "[CLS]", "[SEP]", "[MASK]"]}}, "its hash"),
    ],
)
def test_manifests_that_cannot_be_trusted(out, change, message):
    path = out / "train.manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(BertsmithError, match=message):
        open_records(str(out))
