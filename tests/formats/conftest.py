import pytest

from tests.formats.models import random_model, save_run


@pytest.fixture(scope="session")
def model():
    return random_model()


@pytest.fixture
def run(model, tmp_path):
    return save_run(model, tmp_path / "run")


@pytest.fixture
def transformers_folder(cli, run, tmp_path):
    cli("export", checkpoint=run, export_dir=tmp_path / "hf", format="huggingface")
    return tmp_path / "hf"
