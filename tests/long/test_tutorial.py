"""The tutorial's three runs have the curves that it describes."""

from benchmarks.measuring import read_history
from tests import tutorial


def test_the_good_run_and_the_two_bad_ones_look_as_described(tmp_path):
    printed = tutorial.run_in_one_shell(tutorial.local_commands(), tmp_path)
    assert printed.count("error:") == printed.count("error: Training made the model worse") == 1

    def losses(run, mode):
        return [entry["masked_lm_loss"] for entry in read_history(tmp_path / "tutorial" / run, mode)]

    good = losses("run", "eval")
    assert good == sorted(good, reverse=True)
    assert losses("run", "train")[-1] < good[-1] < 4
    assert min(losses("high-rate", "eval")) > 5.5
    overfitted = losses("little-text", "eval")
    assert overfitted[-1] > min(overfitted) + 0.2
    assert losses("little-text", "train")[-1] < losses("run", "train")[-1]
