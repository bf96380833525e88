import pytest

from bertsmith.corpus import repeats
from bertsmith.jobs import input_files


@pytest.fixture
def prepare(cli, tmp_path, monkeypatch):
    """Runs `prepare` in `tmp_path`, on a file `raw` with that content. The outcome has the `corpus`."""
    monkeypatch.chdir(tmp_path)

    def run(text, **flags):
        (tmp_path / "raw").write_bytes(text if isinstance(text, bytes) else text.encode())
        outcome = cli("prepare", **{"input_file": "raw", "output_file": "corpus.txt", **flags})
        corpus = tmp_path / "corpus.txt"
        outcome.corpus = corpus.read_text() if corpus.is_file() else None
        outcome.words = " ".join(outcome.out.split())
        return outcome

    return run


@pytest.fixture
def small_tasks(monkeypatch):
    """Gives a small input several tasks in every stage, and a pool of processes."""
    monkeypatch.setattr(input_files, "MIN_TASK_BYTES", 2000)
    monkeypatch.setattr(repeats, "HASHES_PER_PARTITION", 200)
