from tests.pretraining.conftest import common_flags, inputs  # noqa: F401
