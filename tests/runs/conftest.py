from tests.pretraining.conftest import common_flags, inputs, pretrain  # noqa: F401
