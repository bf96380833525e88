"""Models by name, from a server on loopback. The client reads its settings once, so each use is a process."""

import hashlib
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from bertsmith.formats import hub
from tests.formats import foreign
from tests.formats.models import TASKS, random_model
from tests.formats.test_huggingface import shard

COMMIT = "0123456789" * 4
PROGRAM = """
import sys
from bertsmith.errors import BertsmithError
from bertsmith.formats.loading import load_model
from bertsmith.formats.sources import find_config, find_vocabulary
for expression in sys.argv[1:]:
    try:
        print(eval(expression))
    except BertsmithError as error:
        print(error)
"""
WEIGHTS = "len(load_model('someone/model').weights)"
STEPS = "[type(step).__name__ for step in load_model('someone/model').sentence_modules.head.steps]"
MODULES = "load_model('someone/model').sentence_modules"
ALL_WEIGHTS = str(len(random_model().weights))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        if "/someone/" not in path:
            return self.answer(401, code="RepoNotFound")
        server.asked.append(path)
        if server.stalls:
            return server.ended.wait()
        if path.endswith(server.failing):
            return self.answer(507)
        if server.throttles:
            server.throttles -= 1
            return self.answer(429)
        if "/other/" in f"{path}/":
            return self.answer(404, code="RevisionNotFound")
        if "/tree/" in path:
            served = [file for file in server.folder.rglob("*") if file.is_file()]
            entry = {"type": "file", "oid": COMMIT}
            tree = [
                entry | {"path": str(file.relative_to(server.folder)), "size": file.stat().st_size}
                for file in served
            ]
            return self.answer(200, json.dumps(tree).encode())
        if path.startswith("/api/"):
            return self.answer(200, json.dumps({"id": "someone/model", "sha": COMMIT}).encode())
        if "/gated/" in path:
            return self.answer(401, code="GatedRepo")
        file = server.folder / path.split("/", 5)[5]
        if not file.is_file():
            return self.answer(404, code="" if server.is_mirror else "EntryNotFound")
        if self.command == "GET":
            server.downloaded.add(file.name)
        return self.answer(200, file.read_bytes())

    do_HEAD = do_GET

    def answer(self, status, body=b"", code=""):
        self.send_response(status)
        headers = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": COMMIT, "X-Error-Code": code}
        for name, value in (headers | {"Content-Length": len(body), "Retry-After": 0}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.folder = root, foreign.published(root / "served")
        self.cache = root / "home/hub/models--someone--model"
        self.asked, self.stalls, self.ended = [], False, threading.Event()
        self.downloaded = set()
        self.throttles = 0
        self.failing = ()
        self.is_mirror = False

    def print(self, *expressions, offline=False):
        environment = {k: v for k, v in os.environ.items() if not k.upper().startswith("HF_")}
        environment |= {
            "HF_HOME": str(self.root / "home"),
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HUB_OFFLINE": str(int(offline)),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", PROGRAM, *expressions]
        done = subprocess.run(
            command, env=environment, cwd=self.root, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    def cache_as_transformers_does(self, *left_out):
        ignored = shutil.ignore_patterns(
            "modules.json", "*sentence*", "?_*", "bertsmith.json", "*.md", *left_out
        )
        shutil.copytree(self.folder, self.cache / "snapshots" / COMMIT, ignore=ignored)
        (self.cache / "refs").mkdir()
        (self.cache / "refs/main").write_text(COMMIT)


@pytest.fixture
def server(tmp_path):
    with Hub(tmp_path) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


@pytest.mark.parametrize("sharded", [False, True])
def test_the_hub_is_asked_once_and_gives_only_what_is_needed(sharded, server):
    if sharded:
        shard(server.folder)
    (server.folder / "merges.txt").touch()
    found = server.print(
        "len(find_vocabulary('someone/model')[0])", "find_config('someone/model').hidden_size"
    )
    assert found == ["73", "16"]
    assert server.downloaded == {"config.json", "tokenizer.json", "tokenizer_config.json", "vocab.txt"}
    assert sum("/main/" in path for path in server.asked) == 2  # These are one file's HEAD and GET.
    assert server.print(WEIGHTS) == [ALL_WEIGHTS]


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_model_that_was_fetched_once_works_offline_by_any_of_its_names(server, is_mirror):
    server.is_mirror = is_mirror
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (server.folder / name).unlink()
    assert server.print(WEIGHTS, MODULES) == [ALL_WEIGHTS, "None"]
    revisions = (WEIGHTS.replace("/model", f"/model@{each}") for each in ("main", COMMIT, "other"))
    *found, other = server.print(MODULES, *revisions, offline=True)
    assert found == ["None", ALL_WEIGHTS, ALL_WEIGHTS]
    assert "could not be fetched" in other


def test_modules_that_are_not_cached_are_not_taken_to_be_absent(server):
    foreign.add_modules(server.folder, {}, foreign.dense(16, 8), foreign.NORMALIZE)
    server.cache_as_transformers_does()
    alone = "load_model('someone/model', sentence_modules=False).sentence_modules"
    weights, steps, nothing = server.print(WEIGHTS, STEPS, alone, offline=True)
    assert (weights, nothing) == (ALL_WEIGHTS, "None")
    assert "modules.json of someone/model is not in the cache" in steps
    assert "--sentence_modules=false" in steps
    assert server.print(STEPS) == server.print(STEPS, offline=True) == ["['Dense', 'Normalize']"]


@pytest.mark.parametrize("absent", ["config.json", "tokenizer_config.json", "model.safetensors"])
def test_a_half_cached_model_without_a_network(absent, server):
    server.cache_as_transformers_does(absent)
    assert "could not be fetched" in server.print(WEIGHTS, offline=True)[0]


def test_a_fine_tuned_export_needs_its_notes(server):
    foreign.huggingface_writer.write(random_model(TASKS["classify"]), str(server.folder))
    server.cache_as_transformers_does()
    assert "bertsmith.json of someone/model is not in the cache" in server.print(WEIGHTS, offline=True)[0]


def test_an_answerer_needs_its_card(server):
    shutil.rmtree(server.folder)
    foreign.published(server.folder, random_model(TASKS["qa"]))
    (server.folder / "README.md").write_text("---\ndatasets:\n- squad\n---\n")
    server.cache_as_transformers_does()
    threshold = "load_model('someone/model').task.settings['null_score_diff_threshold']"
    assert "--null_score_diff_threshold settles it" in server.print(threshold, offline=True)[0]
    assert server.print(threshold) == ["None"]


def test_a_stalled_hub_gives_way_to_the_cache(server):
    server.print(WEIGHTS)
    server.stalls, server.asked = True, []
    assert server.print(WEIGHTS) == [ALL_WEIGHTS]
    assert len(server.asked) == 1


def test_a_throttled_request_is_made_again(server):
    server.throttles = 2
    assert server.print(WEIGHTS) == [ALL_WEIGHTS]


def test_a_failure_of_the_hub_is_not_taken_for_an_absent_file(server):
    server.failing = ("sentence_bert_config.json",)
    assert "sentence_bert_config.json of someone/model is not in the cache" in server.print(WEIGHTS)[0]


def test_a_whole_snapshot_works_offline(server):
    server.print("__import__('huggingface_hub').snapshot_download('someone/model')")
    assert server.print(WEIGHTS, MODULES, offline=True) == [ALL_WEIGHTS, "None"]


def test_each_failure_has_its_own_message(server):
    names = "someone/gated", "someone/model@other", "runs/tiny"
    gated, revision, unknown = server.print(*(f"load_model('{name}')" for name in names))
    assert "someone/gated is a gated model. Accept its terms" in gated
    assert "someone/model has no revision other" in revision
    assert "no file or folder runs/tiny, and the Hugging Face Hub has no such model" in unknown
    (offline,) = server.print("load_model('runs/tiny')", offline=True)
    assert "no file or folder runs/tiny, and it could not be fetched" in offline


def test_a_pickle_on_the_hub_is_not_even_downloaded(server):
    (server.folder / "model.safetensors").rename(server.folder / "pytorch_model.bin")
    assert "someone/model has no safetensors" in server.print(WEIGHTS)[0]
    assert "pytorch_model.bin" not in server.downloaded


def test_a_repository_without_a_model_is_refused(server):
    for path in server.folder.iterdir():
        path.unlink()
    assert "has no config or vocabulary" in server.print(WEIGHTS)[0]


def test_paths_are_not_looked_up_on_the_hub(run, monkeypatch):
    monkeypatch.chdir(run.parent)
    assert all(map(hub.is_name, ["google-bert/bert-base-chinese", "bert-base-uncased", "a/b-v1.1"]))
    paths = [
        "run/tiny",
        "./a",
        "/a/b",
        "a/b/c",
        "a/",
        "tiny",
        "a/vocab.txt",
        "a/model.ckpt-5",
        "memory://a",
        "",
    ]
    assert not any(map(hub.is_name, paths))


def test_a_hub_that_is_out_of_reach_keeps_no_caller_alive(server):
    server.cache_as_transformers_does()
    kept = "(lambda model, held: (__import__('gc').collect(), held() is None)[1])"
    load = "(lambda mine: (load_model('someone/model'), __import__('weakref').ref(mine)))"
    assert server.print(f"{kept}(*{load}(set()))", offline=True) == ["True"]
