"""The settings of a pretraining run, as its plan holds them."""

import dataclasses
import math

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.options import PathList
from bertsmith.records.sets import LEAST_SHARE
from bertsmith.runs.plan import Plan, Settings, bookkeeping


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainSettings(Settings):
    """The defaults are those of google-research/bert. `recipes.py` says where each recipe differs."""

    recipe: str = "original"
    optimizer: str = "bert_adam"
    input_file: PathList | None = bookkeeping(None)
    input_weights: str | None = None
    dropout_prob: float | None = None  # With None, the config's rates hold.
    pack_sequences: bool = False
    dynamic_masking: bool = False
    # With None for one of these three, new masks are drawn as the records' own were.
    masked_lm_prob: float | None = None
    do_whole_word_mask: bool | None = None
    max_predictions_per_seq: int | None = None
    max_eval_steps: int | None = bookkeeping(None)

    @property
    def shares(self) -> list[float]:
        return shares_of(self.input_weights, self.input_file)


PretrainPlan = Plan[PretrainSettings]


def shares_of(input_weights: str | None, input_file: str | None) -> list[float]:
    """Returns the weights of the entries of `input_file`, scaled to add up to 1. There may be none."""
    if not input_weights:
        return []
    flag = f"--input_weights is {input_weights}"
    try:
        weights = [float(word) for word in input_weights.split(",")]
    except ValueError:
        weights = [math.nan]
    if not (min(weights) >= 0 and 0 < sum(weights) < math.inf):
        raise BertsmithError(
            f"{flag} for --input_file={input_file}. Give numbers such as 0.3,0.7: "
            "none below 0, and not all 0."
        )
    entries = len(files.split_list(input_file or ""))
    if len(weights) != entries:
        raise BertsmithError(
            f"{flag}, but --input_file is {input_file}: {len(weights)} against {entries}. "
            "Give one weight for each entry, or none with --input_weights=''."
        )
    shares = [weight / sum(weights) for weight in weights]
    if any(0 < share < LEAST_SHARE * 0.999 for share in shares):
        raise BertsmithError(f"{flag}, but each must be 0 or at least {LEAST_SHARE:g} of their sum.")
    return shares
