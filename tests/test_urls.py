"""URLs: their secrets, web servers, the hub's data sets, globs and locks. Every server is on loopback."""

import base64
import contextlib
import errno
import fcntl
import gzip
import http.server
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.parse
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.files import outputs
from bertsmith.files.remote import faults, leases, reader, secrets, stores
from tests.pretraining import support
from tests.pretraining.conftest import common_flags, inputs, pretrain  # noqa: F401

TEXT = support.CORPUS.read_bytes()
SECRET = "s3cr3t"


@pytest.fixture(autouse=True)
def no_secrets_from_other_tests(monkeypatch):
    monkeypatch.setenv(secrets._VARIABLE, "{}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def bucket():
    return f"memory://{uuid.uuid4().hex}"


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `server.files` as a web server does, and as the hub does for the data set someone/texts."""

    def do_GET(self):
        server = self.server
        server.asked.append(self.path)
        path, _, query = self.path.partition("?")
        path = urllib.parse.unquote(path)
        password = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
        if server.failures:
            return self.answer(server.failures.pop())
        if server.is_private and query != f"token={SECRET}" and self.headers["Authorization"] != password:
            return self.answer(403)
        if path.startswith("/api/"):
            return self.answer_as_the_hub(path)
        content = server.files.get(path.removeprefix("/datasets/someone/texts/resolve/main"))
        if content is None:
            return self.answer(server.status_of_absence)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if wanted and int(wanted[1]) < server.fails_from_byte < int(wanted[2]):
            return self.answer(503)
        if not wanted or not server.has_ranges:
            return self.answer(200, content)
        return self.answer(206, content[int(wanted[1]) : int(wanted[2]) + 1])

    do_HEAD = do_GET

    def answer_as_the_hub(self, path):
        if not path.startswith("/api/datasets/someone/texts"):
            return self.answer(401, headers={"X-Error-Code": "RepoNotFound"})
        if "/tree/" not in path:
            return self.answer(200, json.dumps({"id": "someone/texts", "sha": "0" * 40}).encode())
        folder = path.partition("/tree/main")[2] + "/"
        entries = {}
        for name, content in self.server.files.items():
            if name.startswith(folder):
                child, is_folder, _ = name.removeprefix(folder).partition("/")
                entry = {"type": "directory" if is_folder else "file", "size": len(content)}
                entries[child] = entry | {"path": (folder + child)[1:], "oid": str(hash(content))}
        if not entries:
            return self.answer(404, headers={"X-Error-Code": "EntryNotFound"})
        return self.answer(200, json.dumps(list(entries.values())).encode())

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        if self.server.tells_sizes:
            self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {}
        server.asked = []
        server.failures = []
        server.is_private = False
        server.fails_from_byte = -1
        server.status_of_absence = 404
        server.has_ranges = server.tells_sizes = True
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
        stores._web_files.clear()
        stores._connected.cache_clear()


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pw@host/a.txt", "https://hidden@host/a.txt"),
        ("https://me@corp.org:p@ss@host/a.txt", "https://hidden@host/a.txt"),
        ("https://token@host:8443/a.txt", "https://hidden@host:8443/a.txt"),
        ("https://host/a.txt.gz?X-Amz-Signature=ab%2F&e=me@x", "https://hidden@host/a.txt.gz"),
        ("s3://KEY:se/cr+et@bucket/a", "s3://hidden@bucket/a"),
        ("gs://bucket/a?token=abc", "gs://hidden@bucket/a"),
        ("https://host:8443/a@b.txt", None),
        ("s3://bucket/part-?.txt", None),
        ("hf://datasets/someone/texts@v1/a?.txt", None),
        ("tls://node7:8786", None),
        ("what?x=1@home.txt", None),
    ],
)
def test_a_secret_is_hidden_and_comes_back_only_for_a_request(url, shown):
    assert files.as_path(url) == files.as_path(files.as_path(url)) == (shown or url)
    assert secrets.reveal(files.as_path(url)) == url


@given(st.lists(st.text("abc=&%/+", min_size=1), min_size=1, max_size=4))
def test_urls_that_differ_only_in_their_queries_stay_apart(queries):
    urls = [f"https://host/download?{query}" for query in queries]
    hidden = files.split_list(files.as_path_list(",".join(urls)))
    assert [secrets.reveal(each) for each in hidden] == urls
    assert not any("?" in each for each in hidden)


@pytest.mark.parametrize("form", [f"http://me:{SECRET}@{{}}", f"http://{{}}?token={SECRET}"])
def test_no_secret_is_printed_or_stored(server, cli, pretrain, inputs, tmp_path, form):  # noqa: F811
    server.is_private = True
    server.files = {"/text.txt.gz": gzip.compress(TEXT), "/records": support.RECORDS.read_bytes()}
    server.files["/config.json"] = (inputs / "config.json").read_bytes()
    text, records, config, absent = (form.format(server.host + name) for name in [*server.files, "/absent"])
    flags = {"vocab_file": support.VOCAB, "output_file": tmp_path / "train", "max_seq_length": 32}
    outcomes = [
        cli("create-data", input_file=text, **flags),
        cli("create-data", input_file=absent, **flags, status=1),
        cli("create-data", text, **flags, status=2),
        pretrain(
            input_file=records,
            bert_config_file=config,
            vocab_file=support.VOCAB,
            export_dir=tmp_path / "model",
            export_format="huggingface",
        ),
    ]
    assert not any(SECRET in each.out + each.err for each in outcomes)
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert f"@{server.host}/records" in (tmp_path / "run/starts.json").read_text()


def test_a_refusal_does_not_quote_the_secret_even_in_a_traceback(server):
    server.is_private = True
    program = "import sys; from bertsmith import files; files.size(files.as_path(sys.argv[1]))"
    url = f"http://{server.host}/a?token=wrong-{SECRET}"
    error = subprocess.run([sys.executable, "-c", program, url], capture_output=True, text=True).stderr
    assert "access was refused (HTTP 403)" in error and SECRET not in error


def test_a_url_whose_secret_was_not_stored_must_be_given_again(server):
    with pytest.raises(OSError, match="Give the whole URL again"):
        files.exists(f"http://hidden@{server.host}/a")


def test_credentials_in_a_buckets_url_are_refused(bucket):
    with pytest.raises(OSError, match="credentials do not go into such a URL") as raised:
        files.exists(files.as_path(f"memory://key:{SECRET}@bucket/a"))
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("lacking", [None, "has_ranges", "tells_sizes"])
def test_any_web_server_gives_the_corpus_that_the_file_would(server, cli, tmp_path, lacking):
    if lacking:
        setattr(server, lacking, False)
    server.files["/my text.txt"] = content = b"\n\n".join([TEXT] * (3_000_000 // len(TEXT)))
    (tmp_path / "text.txt").write_bytes(content)
    server.failures = [503, 503, 429, 429]
    for name, path in (("remote", f"http://{server.host}/my text.txt"), ("local", tmp_path / "text.txt")):
        cli("prepare", input_file=path, output_file=tmp_path / name, num_workers=1)
    assert (tmp_path / "remote").read_bytes() == (tmp_path / "local").read_bytes()


def test_a_web_server_that_fails_is_not_taken_for_a_missing_file(server, monkeypatch):
    monkeypatch.setenv(faults.PATIENCE_VARIABLE, "0")
    assert not files.exists(f"http://{server.host}/a")
    server.failures = [500] * 2
    with pytest.raises(faults.StoreError, match="HTTP 500"):
        files.exists(f"http://{server.host}/a")


def test_a_server_may_refuse_the_names_that_it_lacks(server, cli):
    server.status_of_absence = 403
    server.files = {"/records": support.RECORDS.read_bytes(), "/vocab.txt": support.VOCAB.read_bytes()}
    assert (
        "[MASK]"
        in cli("inspect", f"http://{server.host}/records", vocab_file=f"http://{server.host}/vocab.txt").out
    )
    assert "access was refused" in cli("inspect", f"http://{server.host}/mistyped", status=1).err


def test_ctrl_c_does_not_wait_for_an_outage_to_end(server, tmp_path):
    server.files["/text.txt"] = b"\n\n".join([TEXT] * (3_000_000 // len(TEXT)))
    server.fails_from_byte = 1 << 20
    words = [
        f"--input_file=http://{server.host}/text.txt",
        f"--output_file={tmp_path}/out",
        "--num_workers=1",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "bertsmith", "prepare", *words],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # A shell's background jobs ignore it.
    ) as job:
        assert any(b"Trying again" in line for line in job.stderr)
        job.send_signal(signal.SIGINT)
        assert job.wait(60) == 128 + signal.SIGINT


def test_flags_may_come_from_a_url(server, cli):
    server.files["/flags"] = f"--input_file={support.RECORDS}\n--json\n".encode()
    assert json.loads(cli("inspect", flagfile=f"http://{server.host}/flags").out)["records"]


def test_a_data_set_on_the_hub_is_read_by_a_glob(server, cli, tmp_path):
    for name in ("en/train-0.jsonl.gz", "en/train-1.jsonl.gz", "en/test-0.jsonl.gz", "de/train-0.jsonl.gz"):
        server.files[f"/{name}"] = gzip.compress(json.dumps({"text": f"This is {name}"}).encode())
    server.failures = [429]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://{server.host}"}

    def prepare(pattern):
        words = [f"--input_file=hf://datasets/{pattern}", f"--output_file={tmp_path}/corpus.txt"]
        command = [sys.executable, "-m", "bertsmith", "prepare", *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    done = prepare("someone/texts/**/train-*.jsonl.gz")
    assert done.returncode == 0, done.stderr
    assert re.findall(r"\w+/\w+-\d", (tmp_path / "corpus.txt").read_text()) == [
        "de/train-0",
        "en/train-0",
        "en/train-1",
    ]
    assert "nothing matches" in prepare("someone/texts/fr/*").stderr
    assert "hf auth login" in prepare("someone/else/*").stderr


@pytest.mark.parametrize("url", ["https://host.invalid/out", "hf://datasets/someone/texts/out"])
def test_an_output_that_can_only_be_read_is_refused_without_a_request(url):
    with pytest.raises(BertsmithError, match="can only be read"):
        outputs.check_files([("--output_file", url)], inputs=[])
    with pytest.raises(BertsmithError, match="can only be read"):
        outputs.check_folder("--output_dir", url)


@pytest.mark.parametrize(("scheme", "module", "extra"), [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gs")])
def test_a_missing_client_is_named_with_its_extra(scheme, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    stores._connected.cache_clear()
    with pytest.raises(BertsmithError, match=rf"needs the package {module}.*\[{extra}\]"):
        files.exists(f"{scheme}://bucket/a")


def test_an_unknown_kind_of_url_is_refused_and_file_urls_are_paths():
    with pytest.raises(BertsmithError, match="hdfs:// is not a kind of URL"):
        files.exists("hdfs://host/a")
    assert files.as_path("file:///data/a") == "/data/a"


NAMES = ["a.txt", "b.gz", ".hidden", "d/a.txt", "d/e/f.txt", "d/.git/a.txt", "x[1]/a.txt"]


@given(
    st.lists(st.sampled_from(["*", "**", "d", "e", "?.txt", "[ab].*", ".*", "a.txt"]), min_size=1, max_size=3)
)
def test_a_glob_finds_the_files_that_it_would_on_disk(tmp_path_factory, parts):
    found = []
    for root in (str(tmp_path_factory.mktemp("glob")), f"memory://{uuid.uuid4().hex}"):
        for name in NAMES:
            files.write_text(f"{root}/{name}", "")
        paths = [path for path in files.glob("/".join([root, *parts])) if not path.endswith("/")]
        found.append({path.removeprefix(root) for path in paths if not files.is_dir(path)})
    assert found[0] == found[1]


@given(st.lists(st.tuples(st.none() | st.integers(0, 1100), st.integers(0, 400)), max_size=20))
def test_any_seeks_and_reads_give_the_files_bytes(moves):
    content = random.Random(0).randbytes(1000)
    files.write_bytes("memory://seeks/a", content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "_FIRST_BLOCK_BYTES", 16)
        patch.setattr(reader, "_LARGEST_BLOCK_BYTES", 128)
        for opened in (files.open_binary, files.open_for_parts):
            with opened("memory://seeks/a") as file:
                for offset, count in moves:
                    position = file.tell() if offset is None else file.seek(offset)
                    assert file.read(count) == content[position : position + count]


def test_a_file_that_is_replaced_while_it_is_read_is_refused(bucket):
    files.write_bytes(f"{bucket}/a", bytes(1 << 20))
    with files.open_binary(f"{bucket}/a") as file, pytest.raises(OSError, match="changed while it was read"):
        file.read(1)
        files.write_bytes(f"{bucket}/a", b"1" * (1 << 20))
        file.read()


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 1.0)


def test_a_lock_is_refused_while_its_holder_lives_and_taken_once_it_is_dead(bucket, short_leases):
    lock = f"{bucket}/.lock"
    with files.exclusive(lock, refusal="busy"):
        with pytest.raises(BertsmithError, match="busy"), files.exclusive(lock, refusal="busy"):
            pass
        files.write_text(f"{bucket}/a", "still held")
    files.write_text(f"{lock}/dead", "")
    with files.exclusive(lock, refusal="busy"):
        assert "dead" not in files.list_dir(lock)
    assert files.list_dir(bucket) == ["a"]


def test_a_holder_that_has_lost_its_lock_changes_nothing_more(bucket, short_leases):
    files.write_text(f"{bucket}/a", "the other job's")
    with files.exclusive(f"{bucket}/.lock", refusal="busy"):
        with leases._renewing:  # The holder is suspended, and another takes its place.
            stores.store_for(bucket)._client.rm(f"{bucket}/.lock", recursive=True)
            time.sleep(leases.EXPIRY_SECONDS)
        for change in (files.remove, lambda url: files.write_text(url, "ours")):
            with pytest.raises(OSError, match="another job took this lock"):
                change(f"{bucket}/a")
    assert files.read_text(f"{bucket}/a") == "the other job's"


def test_a_write_that_an_outage_held_up_does_not_land_on_the_next_holders_work(
    bucket, short_leases, monkeypatch
):
    client = stores.store_for(bucket)._client
    real_write = client.pipe_file

    def cut_off_while_another_job_comes_and_goes(address, data):
        monkeypatch.setattr(client, "pipe_file", real_write)
        with leases._renewing:
            time.sleep(leases.EXPIRY_SECONDS)
            client.rm(f"{bucket}/.lock", recursive=True)
            real_write(address, b"new")
        raise ConnectionError

    def write(address, data):
        is_renewal = "/.lock/" in address
        return (real_write if is_renewal else cut_off_while_another_job_comes_and_goes)(address, data)

    with files.exclusive(f"{bucket}/.lock", refusal="busy"), pytest.raises(OSError, match="another job took"):
        monkeypatch.setattr(client, "pipe_file", write)
        files.write_text(f"{bucket}/a", "old")
    assert files.read_text(f"{bucket}/a") == "new"


def test_a_held_lock_on_smb_is_our_own_refusal(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(BertsmithError, match="busy"), files.exclusive(f"{tmp_path}/.lock", refusal="busy"):
        pass


def test_what_a_killed_process_staged_is_removed_and_a_live_ones_is_spared(tmp_path):
    program = (
        "import os, sys; from bertsmith import files\n"
        "with files.temporary_folder(sys.argv[1]) as folder: files.write_text(folder + '/a', ''); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    with files.temporary_folder(tmp_path) as live:
        files.write_text(f"{live}/b", "")
        with files.temporary_folder(tmp_path):
            assert [path.name for path in tmp_path.glob("*/*")] == ["b"]
    assert not list(tmp_path.iterdir())
