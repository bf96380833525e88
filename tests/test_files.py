import errno
import fcntl
import gzip
import os
import subprocess
import sys
import uuid
from unittest import mock

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from bertsmith import files
from bertsmith.errors import BertsmithError


@pytest.fixture(params=["local", "memory"])
def folder(request, tmp_path):
    """The same contract holds for local paths and for URLs."""
    return str(tmp_path) if request.param == "local" else f"memory://{uuid.uuid4().hex}"


def test_writing_listing_moving_and_removing(folder):
    files.write_text(f"{folder}/new/b.txt", "é\r\n")
    files.write_text(f"{folder}/new/a.txt", "")
    assert files.is_dir(f"{folder}/new")
    assert files.list_dir(f"{folder}/new") == ["a.txt", "b.txt"]
    assert [files.size(path) for path in files.glob(f"{folder}/new/*.txt")] == [0, 4]

    files.rename(f"{folder}/new/b.txt", f"{folder}/new/a.txt")
    assert files.read_text(f"{folder}/new/a.txt") == "é\r\n"
    assert not files.exists(f"{folder}/new/b.txt")
    for _ in range(2):
        files.remove(f"{folder}/new")
        assert not files.exists(f"{folder}/new/a.txt")


def test_an_open_file_seeks_and_suits_the_standard_library(folder):
    with files.atomic_write(f"{folder}/a.gz") as file, gzip.open(file, "wb") as compressed:
        compressed.write(b"text")
    with files.open_binary(f"{folder}/a.gz") as file:
        assert gzip.GzipFile(fileobj=file).read() == b"text"
        file.seek(-4, os.SEEK_END)
        assert file.read() == len(b"text").to_bytes(4, "little")


@pytest.mark.parametrize("use", [files.read_text, files.size])
def test_a_missing_file_is_named(folder, use):
    with pytest.raises(FileNotFoundError) as raised:
        use(f"{folder}/absent")
    assert raised.value.filename == f"{folder}/absent"


def test_a_full_disk_is_named_and_keeps_what_was_there(folder):
    files.write_text(f"{folder}/a", "old")
    with pytest.raises(OSError, match="space") as raised, files.atomic_write(f"{folder}/a") as file:
        file.write(b"new")
        with open("/dev/full", "wb") as full:
            os.dup2(full.fileno(), file.fileno())
    # The bytes for a URL gather in a local folder, and it is that disk which is full.
    assert raised.value.filename == f"{folder}/a" or "bertsmith-staging" in raised.value.filename
    assert (files.list_dir(folder), files.read_text(f"{folder}/a")) == (["a"], "old")


def test_a_failed_write_is_blamed_on_its_own_file(tmp_path):
    with (
        pytest.raises(OSError, match="space") as raised,
        files.atomic_write(tmp_path / "a") as first,
        files.atomic_write(tmp_path / "b"),
        open("/dev/full", "wb") as full,
    ):
        os.dup2(full.fileno(), first.fileno())
        first.write(bytes(1 << 20))
    assert (raised.value.filename, os.listdir(tmp_path)) == (str(tmp_path / "a"), [])


def test_what_a_killed_writer_left_is_removed_and_a_live_one_is_spared(tmp_path):
    path = str(tmp_path / "a[1]")
    script = "import os, sys; from bertsmith import files\nwith files.atomic_write(sys.argv[1]): os._exit(0)"
    subprocess.run([sys.executable, "-c", script, path], check=True)
    assert len(os.listdir(tmp_path)) == 1
    with files.atomic_write(path) as live:
        files.write_text(path, "quick")
        live.write(b"slow")
    assert (os.listdir(tmp_path), files.read_text(path)) == (["a[1]"], "slow")


def test_a_file_is_written_through_the_descriptor_that_locks_it(tmp_path, monkeypatch):
    """SMB refuses a write through any other."""
    locked = []
    monkeypatch.setattr(fcntl, "flock", lambda file, _: locked.append(file.fileno()))
    with files.atomic_write(tmp_path / "a") as file:
        assert locked == [file.fileno()]


def test_a_file_in_a_folders_place_is_named(tmp_path):
    files.write_text(f"{tmp_path}/a", "text")
    with pytest.raises(NotADirectoryError, match=f"not a folder.*{tmp_path}/a'"):
        files.write_text(f"{tmp_path}/a/b", "text")


def test_every_entry_of_a_list_must_match(folder):
    a, b = paths = [f"{folder}/a.txt", f"{folder}/b.txt"]
    for path in paths:
        files.write_text(path, "text")
    assert files.expand(f"{b}, {folder}/*.txt,", flag="--in") == [b, a, b]
    with pytest.raises(BertsmithError, match=r"--in: nothing matches .*\*\.gz"):
        files.expand(f"{a},{folder}/*.gz", flag="--in")
    with pytest.raises(BertsmithError, match="--in is empty"):
        files.expand(" ,", flag="--in")


def test_a_name_that_exists_is_no_list_and_no_pattern(tmp_path):
    files.write_text(path := f"{tmp_path}/Smith, A. [1].txt", "text")
    assert files.expand(path, flag="--in") == [path]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.json").write_bytes('{"format_version": 1,\r\n"name": "é"}'.encode(encoding))
    assert files.read_versioned_json(f"{tmp_path}/a.json", newest_version=1)["name"] == "é"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"a": 1,\n"b" 2}', "line 3: this is not valid JSON"),
        (b'{\n"a": "\xe9"}', "line 2: this is not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "no format_version"),
        (b'{"format_version": 2}', "version 2.* up to 1"),
    ],
    ids=["syntax", "encoding", "depth", "foreign", "newer"],
)
def test_bad_json_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(BertsmithError, match=f"a.json.*{message}"):
        files.read_versioned_json(f"{tmp_path}/a.json", newest_version=1)


def test_a_lock_has_one_holder_and_leaves_nothing(tmp_path):
    lock = f"{tmp_path}/run/.lock"
    for _ in range(2):
        with files.exclusive(lock, refusal="busy"):
            with pytest.raises(BertsmithError, match="busy"), files.exclusive(lock, refusal="busy"):
                pass
            assert files.exists(lock)
    assert files.list_dir(f"{tmp_path}/run") == []


@pytest.mark.parametrize("code", [errno.ENOSYS, 524])
def test_a_file_system_without_locks_is_not_refused(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    with files.exclusive(f"{tmp_path}/.lock", refusal="busy"):
        files.write_text(f"{tmp_path}/a", "done")
    assert files.list_dir(str(tmp_path)) == ["a"]


@pytest.mark.parametrize("ask", [files.exists, files.is_dir, files.list_dir, files.remove])
def test_an_outage_is_not_taken_for_an_absent_file(folder, monkeypatch, ask):
    files.write_text(f"{folder}/a", "text")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="unreachable"):
        patch.setattr(os, "stat", mock.Mock(side_effect=OSError(errno.ESTALE, "unreachable")))
        patch.setattr(MemoryFileSystem, "info", mock.Mock(side_effect=ConnectionError("unreachable")))
        patch.setenv("BERTSMITH_OUTAGE_SECONDS", "0")
        ask(folder)


def test_windows_is_pointed_to_wsl():
    program = "import sys; sys.platform = 'win32'; import bertsmith"
    assert (
        "under WSL" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )
