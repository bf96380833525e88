"""Shards, manifests and where they go."""

import hashlib
import json
import os
import unicodedata
from pathlib import Path

import pytest

from bertsmith import files
from bertsmith.records.sets import open_records
from bertsmith.records.statistics import verify
from tests.data.support import FIXTURES, contents, read


def test_the_number_of_workers_changes_no_byte(corpus, small_tasks, tmp_path):
    for workers in (1, 2):
        corpus.create(tmp_path / str(workers) / "train", num_workers=workers, num_shards=2, max_ngram_size=2)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_a_small_corpus_starts_no_process(create, monkeypatch):
    monkeypatch.delattr("concurrent.futures.ProcessPoolExecutor")
    assert "wrote" in create(num_workers=64).out


def test_shards_are_balanced_and_listed_in_a_manifest_for_each_output(corpus, small_tasks, tmp_path):
    summary = corpus.create(f"{tmp_path}/a,{tmp_path}/b", num_shards=3, dupe_factor=4)
    counts = []
    for output in "ab":
        manifest = json.loads((tmp_path / f"{output}.manifest.json").read_text())
        assert [shard["path"] for shard in manifest["shards"]] == [
            f"{output}-0000{i}-of-00003" for i in range(3)
        ]
        for shard in manifest["shards"]:
            assert shard["sha256"] == hashlib.sha256((tmp_path / shard["path"]).read_bytes()).hexdigest()
            assert shard["count"] == len(read(tmp_path / shard["path"])["input_ids"])
            counts.append(shard["count"])
    assert max(counts) - min(counts) <= 1 and sum(counts) == summary.records

    vocab_bytes = Path(corpus.flags["vocab_file"]).read_bytes()
    assert manifest["vocabulary"]["sha256"] == hashlib.sha256(vocab_bytes).hexdigest()
    assert manifest["vocabulary"]["tokens"] == vocab_bytes.decode().split()
    assert (manifest["format_version"], manifest["versions"]["unicode"]) == (1, unicodedata.unidata_version)
    assert {"random_seed": 12345, "dupe_factor": 4}.items() <= manifest["options"].items()


def test_a_new_set_removes_the_old_ones_shards_and_nothing_else(create, tmp_path):
    create(num_shards=3)
    (out := tmp_path / "out").joinpath("train-notes").touch()
    (out / "copy.manifest.json").write_bytes((out / "train.manifest.json").read_bytes())
    create(output_file=out / "copy")
    assert len(list(out.glob("train-0*"))) == 3
    create()
    assert set(contents(out)) == {"copy", "copy.manifest.json", "train", "train.manifest.json", "train-notes"}


def test_files_follow_the_umask(create, tmp_path):
    before = os.umask(0o027)
    try:
        create(num_shards=2)
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "out").iterdir()} == {0o640}


def test_scratch_dir_holds_the_work_and_keeps_its_own_files(corpus, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (scratch / "mine").touch()
    seen = set()
    corpus.create(tmp_path / "out", lambda *_: seen.update(tmp_path.rglob("run-0")), scratch_dir=str(scratch))
    assert [path.is_relative_to(scratch) for path in seen] == [True]
    assert set(contents(scratch)) == {"mine"}


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_bucket_gets_the_same_bytes(create, cli, tmp_path, compression):
    folder = f"memory://{tmp_path.name}"
    for name in ("corpus.txt", "vocab.txt"):
        files.upload(str(FIXTURES / name), f"{folder}/in/{name}")
    remote = {"input_file": f"{folder}/in/corp*", "vocab_file": f"{folder}/in/vocab.txt"}
    for shards in (3, 2):
        create(**remote, output_file=f"{folder}/out/train", num_shards=shards, compression=compression)
    create(num_shards=2, compression=compression)

    names = files.list_dir(f"{folder}/out")
    found = {name: files.read_bytes(f"{folder}/out/{name}") for name in names}
    local = contents(tmp_path / "out")
    there, here = (json.loads(each.pop("train.manifest.json")) for each in (found, local))
    assert found == local
    assert there == here | {"corpus": [here["corpus"][0] | {"path": f"{folder}/in/corpus.txt"}]}
    verify(open_records(f"{folder}/out/*"))
    assert "2 files" in cli("inspect", f"{folder}/out/train").out


@pytest.mark.parametrize(
    ("flag", "value", "limit"),
    [
        ("dupe_factor", 10**9, 100_000),
        ("num_workers", 10**9, 1024),
        ("num_shards", 10**9, 99_999),
        ("max_seq_length", 10**9, 32_768),
        ("max_predictions_per_seq", 10**9, 32_768),
    ],
)
def test_a_huge_number_is_refused_with_its_limit(create, tmp_path, flag, value, limit):
    assert f"--{flag} is {value}, but must be at most {limit}" in create(status=1, **{flag: value}).err
    assert not (tmp_path / "out").exists()
