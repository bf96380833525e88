from tests.data.conftest import corpus, create, small_tasks  # noqa: F401
