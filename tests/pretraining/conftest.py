import contextlib

import pytest

from bertsmith.data import CreateDataOptions, create_data
from tests.pretraining import support


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """A folder with `config.json`, and sharded `train` and `held` records with manifests."""
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "config.json").write_text(support.CONFIG.to_json_string())
    # Documents of a few words give short records, which can be packed.
    (folder / "short.txt").write_text("the ferry\nleaves\n\nthe baker\nfolds the dough\n\nthe bell\nrang")
    common = {
        "input_file": f"{support.CORPUS},{folder / 'short.txt'}",
        "vocab_file": str(support.VOCAB),
        "short_seq_prob": 0.6,
    }
    common |= {"max_seq_length": 32, "max_predictions_per_seq": 5}
    create_data(CreateDataOptions(output_file=str(folder / "train"), num_shards=3, **common))
    create_data(CreateDataOptions(output_file=str(folder / "held"), dupe_factor=3, random_seed=1, **common))
    return folder


@pytest.fixture(scope="session")
def common_flags(inputs):
    return {
        "input_file": inputs / "train",
        "bert_config_file": inputs / "config.json",
        "do_train": True,
        "recipe": "original",
        "train_batch_size": 8,
        "num_train_steps": 6,
        "num_warmup_steps": 1,
        "learning_rate": 3e-3,
    }


@pytest.fixture
def pretrain(cli, common_flags, tmp_path):
    """Runs the command, by default without XLA and into `tmp_path / "run"`. A flag of None is left out."""

    def run(*, xla=False, **flags):
        flags = common_flags | {"output_dir": tmp_path / "run"} | flags
        with contextlib.nullcontext() if xla else support.without_xla():
            return cli("pretrain", **{name: value for name, value in flags.items() if value is not None})

    return run
