import contextlib

import pytest

from tests.finetuning.samples import MAKERS, read_predictions, small_model
from tests.formats.models import save_run
from tests.pretraining import support


@pytest.fixture(autouse=True)
def compiled_only_from_end_to_end(request):
    """test_commands.py trains each task as users do."""
    with contextlib.nullcontext() if request.path.name == "test_commands.py" else support.without_xla():
        yield


@pytest.fixture
def flags(tmp_path):
    """`flags(task)` are those of a short run, whose files it writes."""

    def make(task, *, model=None, longest=4, **changes):
        (tmp_path / "train").write_text(MAKERS[task](60, seed=1, longest=longest))
        (tmp_path / "eval").write_text(MAKERS[task](13, seed=2, longest=longest))
        return {
            "task": task,
            "init_checkpoint": str(save_run(model or small_model(), tmp_path / "start")),
            "train_file": str(tmp_path / "train"),
            "eval_file": str(tmp_path / "eval"),
            "output_dir": str(tmp_path / "run"),
            "train_batch_size": 16,
            "eval_batch_size": 4,
            "learning_rate": 0.02,
        } | changes

    return make


@pytest.fixture
def predict(cli, tmp_path):
    def run(content, checkpoint=tmp_path / "run", **flags):
        (tmp_path / "new").write_text(content)
        cli(
            "predict",
            checkpoint=checkpoint,
            input_file=tmp_path / "new",
            output_file=tmp_path / "out",
            **flags,
        )
        return read_predictions(tmp_path / "out")

    return run
