from tests.formats.conftest import model, run  # noqa: F401
