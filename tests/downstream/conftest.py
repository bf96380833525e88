from tests.formats.conftest import model, run, transformers_folder  # noqa: F401
