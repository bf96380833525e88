"""Parity at full size, a soak, and kills at random moments."""

import random
import time
from pathlib import Path

import pytest

from bertsmith.formats.history import read_history
from bertsmith.modeling import BertConfig
from tests.peers.environments import ROOT, run_peer
from tests.pretraining import parity, support
from tests.pretraining.conftest import common_flags, inputs  # noqa: F401


@pytest.fixture
def flags(common_flags, inputs):  # noqa: F811
    return common_flags | {"eval_file": inputs / "held", "pack_sequences": True, "dynamic_masking": True}


def test_bert_base_agrees_with_the_original(cli, tmp_path):
    (config_file := tmp_path / "config.json").write_text(
        BertConfig.of_size("base", vocab_size=86).to_json_string()
    )
    # At the small models' rate this one diverges, and rounding errors grow with it.
    run_peer("original", ROOT / "tests/pretraining/original.py", config_file, support.RECORDS, tmp_path, 2e-5)
    parity.check_evaluation(cli, config_file, support.RECORDS, tmp_path, tmp_path / "evaluated")
    parity.check_training(config_file, support.RECORDS, tmp_path, tmp_path / "trained", 2e-5)


def test_memory_is_flat_over_20000_steps(flags, tmp_path):
    flags |= {"output_dir": tmp_path, "num_train_steps": 20_000}
    process, megabytes = support.start_pretraining(tmp_path / "log", flags, xla=True), []
    while process.is_alive():
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        if any(2000 < entry["step"] < 20_000 for entry in read_history(str(tmp_path))[-1:]):
            megabytes.append(pages * 4096 / 1e6)
        process.join(0.5)
    print(f"From step 2,000 to the end: {megabytes[0]:.0f} MB to {megabytes[-1]:.0f} MB")
    assert process.exitcode == 0 and max(megabytes) < 1.02 * megabytes[0]


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_any_series_of_kills_ends_in_the_same_bits(flags, tmp_path, precision):
    flags |= {
        "num_train_steps": 400,
        "save_checkpoints_steps": 2,
        "eval_every_steps": 50,
        "precision": precision,
    }
    flags |= {"save_summary_steps": 1}

    def start(name):
        return support.start_pretraining(tmp_path / "log", flags | {"output_dir": tmp_path / name}, xla=True)

    def last_step():
        return max((entry["step"] for entry in read_history(str(tmp_path / "killed"))), default=0)

    assert support.exit_status(start("whole")) == 0
    rng = random.Random(0)
    for step in sorted(rng.sample(range(1, 350), 8)):
        process, step = start("killed"), max(step, last_step() + 1)
        while last_step() < step and process.is_alive():
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        assert support.exit_status(process) == -9
    assert support.exit_status(start("killed")) == 0
    support.assert_same_weights(support.weights(tmp_path / "killed"), support.weights(tmp_path / "whole"))
    trained = [entry["step"] for entry in read_history(str(tmp_path / "killed")) if entry["mode"] == "train"]
    assert trained == list(range(1, 401))
