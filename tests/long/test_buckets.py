from tests.pretraining.conftest import common_flags, inputs, pretrain  # noqa: F401
from tests.runs.test_buckets import check_kills, run  # noqa: F401


def test_after_a_kill_at_any_moment_a_run_in_a_bucket_ends_as_on_disk(run, pretrain, inputs, tmp_path):  # noqa: F811
    check_kills(run, pretrain, inputs, tmp_path, moments=slice(None))
