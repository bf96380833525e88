import pytest

from tests.data import support


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return support.numbered_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture
def small_tasks(monkeypatch):
    support.make_tasks_small(monkeypatch.setattr)


@pytest.fixture
def create(cli, tmp_path):
    """Runs create-data, by default from the fixture's corpus to `tmp_path / "out" / "train"`."""
    defaults = {
        "input_file": support.FIXTURES / "corpus.txt",
        "vocab_file": support.FIXTURES / "vocab.txt",
        "output_file": tmp_path / "out" / "train",
    }
    return lambda **flags: cli("create-data", **defaults | flags)
