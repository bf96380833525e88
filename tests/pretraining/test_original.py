"""Against results that the original left in the fixtures. These runs are compiled by XLA."""

from tests.pretraining import parity, support

EXPECTED = support.FIXTURES / "training"


def test_its_checkpoint_evaluates_the_same(cli, tmp_path):
    parity.check_evaluation(cli, EXPECTED / "bert_config.json", support.RECORDS, EXPECTED, tmp_path)


def test_twenty_steps_give_its_weights(tmp_path):
    parity.check_training(EXPECTED / "bert_config.json", support.RECORDS, EXPECTED, tmp_path)
