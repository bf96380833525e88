"""The flags of `bertsmith pretrain`."""

import dataclasses
import math
from typing import Literal

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.estimator.bfloat16 import Precision
from bertsmith.estimator.config import MAX_BATCH_SIZE
from bertsmith.formats.export import ExportFormat
from bertsmith.options import CommaList, PathList, PathName, option
from bertsmith.records.sets import LEAST_SHARE
from bertsmith.runs.options import RunOptions
from bertsmith.text.casing import CasingOptions

# Of each of these, one may be given.
LENGTHS = ("num_train_steps", "num_train_epochs", "train_hours")
WARMUPS = ("num_warmup_steps", "warmup_proportion")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainOptions(CasingOptions, RunOptions):
    """Train and evaluate on records (run_pretraining.py).

    bertsmith pretrain --input_file=records/train --bert_config_file=vocab/bert_config.json --output_dir=run
    """

    input_file: PathList | None = option(None, "The records to train on: files, globs or folders.")
    input_weights: CommaList | None = option(
        None,
        "Each --input_file entry's share of the rows, as in 0.3,0.7. By default, its share of the records.",
    )
    bert_config_file: PathName | None = option(
        None, "The architecture. By default, that of --init_checkpoint or of the run in --output_dir."
    )
    init_checkpoint: PathName | None = option(None, "A checkpoint, an export or a hub name to start from.")
    transfer_vocabulary: bool = option(
        False, "Fit --init_checkpoint to the records' vocabulary, though that is not its own or an extension."
    )
    vocab_file: PathName | None = option(None, "The vocabulary of records that have no manifest.")
    max_seq_length: int | None = option(None, "If given, it must be that of the records.")
    max_predictions_per_seq: int | None = option(
        None, "If given, it must be that of the records. For records without masks, the most to draw."
    )

    do_train: bool | None = option(None, "Train. By default true, unless --do_eval is given.")
    dry_run: bool = option(False, "Take a few steps, write nothing, and report what the run would cost.")
    train_batch_size: int = option(
        32, "Rows in one update, over all replicas.", minimum=1, maximum=MAX_BATCH_SIZE
    )
    num_train_steps: int | None = option(
        None, "The step at which training ends. By default it follows the size of the corpus.", minimum=1
    )
    num_train_epochs: float | None = option(
        None, "Passes over the records, in place of --num_train_steps.", minimum=0, maximum=1e9
    )
    train_hours: float | None = option(
        None, "The time that the run should take, in place of --num_train_steps.", minimum=0, maximum=1e6
    )
    recipe: Literal["original", "fast", "adapt"] | None = option(
        None,
        "A set of defaults: adapt with an --init_checkpoint, and else fast. "
        "original, the default of run_pretraining.py, has those of google-research/bert.",
    )
    schedule: Literal["linear", "wsd"] = option(
        "linear", "linear falls after warm-up. wsd stays level until late, so a run can be made longer."
    )
    learning_rate: float | None = option(
        None, "The peak rate. By default the recipe's; adapt chooses it by short trials.", minimum=0
    )
    num_warmup_steps: int | None = option(None, "Steps of warm-up; by default the recipe's.", minimum=0)
    warmup_proportion: float | None = option(
        None, "The share of steps with a rising rate, in place of --num_warmup_steps.", minimum=0, maximum=1
    )
    optimizer: Literal["bert_adam", "adamw", "lamb", "muon"] | None = option(
        None, "The optimizer; by default adamw, or bert_adam in the original recipe."
    )
    weight_decay_rate: float = option(0.01, "Decoupled weight decay.", minimum=0)
    beta_1: float = option(0.9, "Adam's beta 1.", minimum=0, maximum=0.999999)
    beta_2: float | None = option(
        None, "Adam's beta 2; by default 0.98, or 0.999 in the original recipe.", minimum=0, maximum=0.999999
    )
    max_gradient_norm: float = option(1.0, "Gradients are clipped to this global norm; 0 is off.", minimum=0)
    dropout_prob: float | None = option(
        None,
        "Replaces the config's two dropout rates in this run, but not in its exports.",
        minimum=0,
        maximum=0.9,
    )
    pack_sequences: bool | None = option(
        None, "Put several examples in a row, as the fast and adapt recipes do."
    )
    dynamic_masking: bool | None = option(None, "Draw new masks for every batch, as those recipes do.")
    masked_lm_prob: float | None = option(
        None,
        "The share that --dynamic_masking hides. By default the records', or 0.3 in the adapt recipe.",
        minimum=0.01,
        maximum=0.9,
    )
    do_whole_word_mask: bool | None = option(
        None, "Whether --dynamic_masking hides whole words. By default, as the records' manifest says."
    )

    do_eval: bool = option(False, "Evaluate at the end, and write eval_results.txt.")
    eval_file: PathList | None = option(
        None,
        "Held-out records, for evaluation before, during and after training. Each entry is reported too. "
        "By default, those that create-data set aside. An empty value turns evaluation off.",
    )
    eval_every_steps: int | None = option(
        None,
        "Steps between evaluations. By default each checkpoint gets one, unless that would slow the run.",
        minimum=1,
    )
    eval_batch_size: int = option(8, "Records in one batch of evaluation.", minimum=1)
    max_eval_steps: int | None = option(
        None,
        "The most batches that an evaluation reads; 0 reads all. By default it reads 1,024 held-out records, "
        "or 100 batches of training records.",
        minimum=0,
    )

    export_dir: PathName | None = option(None, "Export the model to this folder at the end.")
    export_format: ExportFormat | None = option(
        None, "The format of --export_dir, as for `bertsmith export`."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.do_train is None:
            object.__setattr__(self, "do_train", self.dry_run or not self.do_eval)
        if not (self.do_train or self.do_eval):
            raise BertsmithError("There is nothing to do. Give --do_train, --do_eval or both.")
        if self.dry_run and not self.do_train:
            raise BertsmithError("--dry_run tries out training. Add --do_train.")
        for name in ("num_train_epochs", "train_hours"):
            if getattr(self, name) == 0:
                raise BertsmithError(f"--{name} is 0, so nothing would be trained. Give more.")
        for rivals, kind in ((LENGTHS, "the run's length"), (WARMUPS, "the warm-up")):
            if len(both := [f"--{name}={x}" for name, x in self.given.items() if name in rivals]) > 1:
                raise BertsmithError(f"{' and '.join(both)} each set {kind}. Give only one.")
        if self.recipe == "fast" and self.init_checkpoint:
            raise BertsmithError(
                "--recipe=fast trains from scratch. For --init_checkpoint, use --recipe=adapt."
            )
        if self.input_file:
            shares_of(self.input_weights, self.input_file)

    @property
    def usual_recipe(self) -> str:
        """Of a new run."""
        return "adapt" if self.init_checkpoint else "fast"

    @property
    def usual_precision(self) -> Precision:
        return "float32" if (self.recipe or self.usual_recipe) == "original" else "bfloat16"


class OriginalOptions(PretrainOptions):
    """Those of run_pretraining.py. A --recipe flag there would override that of a run that resumes."""

    @property
    def usual_recipe(self) -> str:
        return "original"


def shares_of(input_weights: str | None, input_file: str | None) -> list[float]:
    """The weights, scaled to add up to 1. Empty if there are none."""
    if not input_weights:
        return []
    said = f"--input_weights is {input_weights}"
    try:
        weights = [float(word) for word in input_weights.split(",")]
    except ValueError:
        weights = [math.nan]
    if not (min(weights) >= 0 and 0 < sum(weights) < math.inf):
        raise BertsmithError(
            f"{said} for --input_file={input_file}. Give numbers such as 0.3,0.7: "
            "none below 0, and not all 0."
        )
    if len(weights) != (entries := len(files.split_list(input_file or ""))):
        raise BertsmithError(
            f"{said}, but --input_file is {input_file}: {len(weights)} against {entries}. "
            "Give one weight for each entry, or none with --input_weights=''."
        )
    shares = [weight / sum(weights) for weight in weights]
    if any(0 < share < LEAST_SHARE * 0.999 for share in shares):
        raise BertsmithError(f"{said}, but each must be 0 or at least {LEAST_SHARE:g} of their sum.")
    return shares
