"""`prepare` and `vocab` give the same bytes on any workers and after any interruption."""

import errno
import gzip
import itertools
import os
import shutil
import subprocess
import sys

import pytest

import bertsmith
from bertsmith.data.corpus_files import find_files
from bertsmith.errors import BertsmithError
from bertsmith.jobs import input_files
from tests.corpus.support import all_files, as_corpus, as_json_lines, crawl, prepare_into
from tests.data.support import FIXTURES


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "raw.jsonl").write_text(as_json_lines(crawl()))
    return tmp_path / "raw.jsonl"


@pytest.mark.parametrize(
    ("content", "flags", "is_divided"),
    [
        (as_json_lines(crawl()).encode(), {}, True),
        (as_corpus(crawl()).replace("\n", "\r\n").encode("utf-8-sig"), {}, True),
        ("\n".join(map(" ".join, crawl())).encode(), {"document_boundary": "line"}, True),
        (gzip.compress(as_json_lines(crawl()).encode()), {}, False),
        (("[\n" + ",\n".join(as_json_lines(crawl()).splitlines()) + "\n]\n").encode(), {}, False),
    ],
    ids=["JSON Lines", "text", "lines", "gzip", "JSON"],
)
def test_tasks_and_workers_change_no_byte(raw, tmp_path, request, content, flags, is_divided):
    expected = prepare_into(tmp_path / "one", raw, deduplicate=True)
    request.getfixturevalue("small_tasks")
    (tmp_path / "other").write_bytes(content)
    tasks = {}

    def count(stage, done, total):
        tasks[stage] = total

    found = prepare_into(
        tmp_path / "many", tmp_path / "other", count, deduplicate=True, num_workers=2, **flags
    )
    assert all_files(tmp_path / "many") == all_files(tmp_path / "one")
    assert (found.training, found.heldout, found.documents) == (
        expected.training,
        expected.heldout,
        expected.documents,
    )
    assert (tasks["read"] > 10) == is_divided and tasks["split"] > 10 and tasks["match"] > 3


def test_a_bad_line_has_its_true_number_in_any_task(prepare, small_tasks):
    lines = as_json_lines(crawl()).splitlines()
    lines[199] = lines[249] = '{"text": "Cut off,'
    assert "raw, line 200: this is not valid JSON" in prepare("\n".join(lines), num_workers=1, status=1).err
    outcome = prepare("\n".join(lines), skip_bad_lines=True, num_workers=1)
    assert "raw, line 200: this is not valid JSON" in outcome.err
    assert "kept bad lines raw 298 2" in outcome.words
    assert outcome.err.count("reading the text from") == 1


@pytest.mark.parametrize("name", ["corpus", "corpus.txt.gz"])
def test_shards_hold_whole_documents_and_go_by_one_name(cli, raw, tmp_path, small_tasks, name):
    prepare_into(tmp_path, raw)
    report = prepare_into(tmp_path, raw, output_file=tmp_path / name, num_shards=4)
    paths = sorted((tmp_path / name).iterdir())
    texts = [gzip.decompress(path.read_bytes()) if ".gz" in name else path.read_bytes() for path in paths]
    assert paths[3].name == "corpus-00003-of-00004.txt" + ".gz" * (".gz" in name)
    assert b"\n".join(texts) == (tmp_path / "corpus.txt").read_bytes()
    assert report.training.bytes == sum(map(len, texts))
    assert max(map(len, texts)) < 1.1 * min(map(len, texts))

    for source in ("corpus.txt", name):
        out = tmp_path / f"from-{source}"
        flags = {"input_file": tmp_path / source, "num_workers": 1}
        cli("vocab", output_dir=out, **flags)
        cli("create-data", vocab_file=out, output_file=out / "train", dupe_factor=1, **flags)
    for file in ("vocab.txt", "train"):
        assert (tmp_path / f"from-{name}" / file).read_bytes() == (
            tmp_path / "from-corpus.txt" / file
        ).read_bytes()


def test_shards_replace_only_shards(prepare, tmp_path):
    text = as_corpus(crawl(3))
    prepare(text, output_file="out")
    prepare(text, output_file="out", num_shards=2)
    prepare(text, output_file="out/", num_shards=50)
    assert sorted(os.listdir("out")) == [f"corpus-0000{shard}-of-00003.txt" for shard in range(3)]
    flags = {"output_file": "out", "num_shards": 2, "status": 1}
    assert "also an input" in prepare("", input_file="out", **flags).err
    assert "would be trained on" in prepare(text, heldout_file="out/heldout.txt", **flags).err
    (tmp_path / "out/notes.txt").write_text("Mine.")
    assert "no shards (notes.txt)" in prepare(text, **flags).err


def test_a_disk_that_fills_at_any_file(tmp_path, small_tasks, monkeypatch):
    """Readers get the old shards, the new ones or a refusal, and a rerun gives the new ones."""
    raw, out, replace = tmp_path / "raw", tmp_path / "out", os.replace
    raw.write_text(as_json_lines(crawl(20)))
    flags = {"deduplicate": True, "num_shards": 3}
    prepare_into(out, raw, **flags)
    new = all_files(out)
    prepare_into(out, raw, num_shards=2)
    shutil.move(out, tmp_path / "old")
    outcomes = set()
    for room in itertools.count():
        shutil.copytree(tmp_path / "old", out)

        def replace_until_full(source, target, written=itertools.count(), room=room):  # noqa: B008
            if next(written) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_until_full)
            try:
                prepare_into(out, raw, **flags)
                break
            except OSError as error:
                assert error.errno == errno.ENOSPC
        try:
            outcomes.add(len(find_files(str(out / "corpus.txt"))))
        except BertsmithError:
            outcomes.add("refused")
        prepare_into(out, raw, **flags)
        assert all_files(out) == new
        shutil.rmtree(out)
    assert outcomes == {2, "refused", 3} and room > 20


def receipts(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob(".*.scratch/*/*.receipt")}


@pytest.mark.parametrize(("command", "killed_at"), [("prepare", "sentences-2"), ("vocab", "counts-2")])
def test_a_killed_job_keeps_its_finished_tasks(tmp_path, monkeypatch, command, killed_at):
    monkeypatch.setattr(input_files, "MIN_TASK_BYTES", 1 << 15)  # The killed job has this too.
    (tmp_path / "raw").write_text(as_corpus(crawl(600)))
    function, options, flag, name = {
        "prepare": (bertsmith.prepare, bertsmith.PrepareOptions, "output_file", "corpus.txt"),
        "vocab": (bertsmith.make_vocab, bertsmith.VocabOptions, "output_dir", ""),
    }[command]
    words = [command, f"--input_file={tmp_path}/raw", f"--{flag}={tmp_path}/out/{name}", "--num_workers=2"]
    done = subprocess.run(
        [sys.executable, "-m", "tests.data.stopped_job", "SIGKILL", killed_at, *words],
        cwd=FIXTURES.parents[2],
        capture_output=True,
        timeout=60,
    )
    finished = receipts(tmp_path / "out")
    assert done.returncode == -9 and finished

    seen = {}
    for folder in ("out", "fresh"):
        given = options(input_file=tmp_path / "raw", num_workers=1, **{flag: tmp_path / folder / name})
        function(given, progress=lambda *_: seen.update(receipts(tmp_path / "out")))
    assert finished.items() <= seen.items()
    assert all_files(tmp_path / "out") == all_files(tmp_path / "fresh")


def test_an_input_that_changes_midway_publishes_nothing(raw, tmp_path):
    def edit(stage, done, total):
        if stage == "join":
            raw.write_text("{}")

    with pytest.raises(BertsmithError, match=r"raw\.jsonl changed while the job ran"):
        prepare_into(tmp_path / "out", raw, edit)
    assert not all_files(tmp_path / "out")
