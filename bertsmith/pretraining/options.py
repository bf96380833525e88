"""The flags of `bertsmith pretrain`."""

import dataclasses
from typing import Literal

from bertsmith.errors import BertsmithError
from bertsmith.estimator.bfloat16 import Precision
from bertsmith.estimator.config import MAX_BATCH_SIZE
from bertsmith.formats.export import ExportFormat
from bertsmith.options import CommaList, PathList, PathName, given_or, option
from bertsmith.pretraining.recipes import RECIPES
from bertsmith.pretraining.settings import PretrainSettings, shares_of
from bertsmith.runs.options import RunOptions
from bertsmith.runs.plan import SchedulePlan
from bertsmith.text.casing import CasingOptions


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
    train_batch_size: int | None = option(
        None,
        "Rows in one update, over all replicas.",
        usual=PretrainSettings.train_batch_size,
        minimum=1,
        maximum=MAX_BATCH_SIZE,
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
    schedule: Literal["linear", "wsd"] | None = option(
        None,
        "linear falls after warm-up. wsd stays level until late, so a run can be made longer.",
        usual=SchedulePlan.schedule,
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
    weight_decay_rate: float | None = option(
        None, "Decoupled weight decay.", usual=PretrainSettings.weight_decay_rate, minimum=0
    )
    beta_1: float | None = option(
        None, "Adam's beta 1.", usual=PretrainSettings.beta_1, minimum=0, maximum=0.999999
    )
    beta_2: float | None = option(
        None, "Adam's beta 2; by default 0.98, or 0.999 in the original recipe.", minimum=0, maximum=0.999999
    )
    max_gradient_norm: float | None = option(
        None,
        "Gradients are clipped to this global norm; 0 is off.",
        usual=PretrainSettings.max_gradient_norm,
        minimum=0,
    )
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
    eval_batch_size: int | None = option(
        None, "Records in one batch of evaluation.", usual=PretrainSettings.eval_batch_size, minimum=1
    )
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
        if not (self.trains or self.do_eval):
            raise BertsmithError("There is nothing to do. Give --do_train, --do_eval or both.")
        if self.dry_run and not self.trains:
            raise BertsmithError("--dry_run tries out training. Add --do_train.")
        if self.num_train_epochs == 0:
            raise BertsmithError("--num_train_epochs is 0, so nothing would be trained. Give more.")
        if self.train_hours == 0:
            raise BertsmithError("--train_hours is 0, so nothing would be trained. Give more.")
        _allow_only_one(
            "the run's length",
            num_train_steps=self.num_train_steps,
            num_train_epochs=self.num_train_epochs,
            train_hours=self.train_hours,
        )
        _allow_only_one(
            "the warm-up", num_warmup_steps=self.num_warmup_steps, warmup_proportion=self.warmup_proportion
        )
        if self.recipe == "fast" and self.init_checkpoint:
            raise BertsmithError(
                "--recipe=fast trains from scratch. For --init_checkpoint, use --recipe=adapt."
            )
        if self.input_file:
            shares_of(
                self.input_weights, self.input_file
            )  # This refuses weights that do not fit the entries.

    @property
    def trains(self) -> bool:
        """Whether the command trains. Without --do_train it does, unless only --do_eval is asked for."""
        return given_or(self.do_train, self.dry_run or not self.do_eval)

    @property
    def default_recipe(self) -> str:
        """The recipe that a new run gets without --recipe."""
        return "adapt" if self.init_checkpoint else "fast"

    @property
    def default_precision(self) -> Precision:
        return RECIPES[self.recipe or self.default_recipe].precision


class OriginalOptions(PretrainOptions):
    """The options of run_pretraining.py, under which a new run gets the original's recipe.

    The script cannot add --recipe=original, since that would override the recipe of a run that resumes.
    """

    @property
    def default_recipe(self) -> str:
        return "original"


def _allow_only_one(purpose: str, **flags: float | None) -> None:
    given = [f"--{name}={value}" for name, value in flags.items() if value is not None]
    if len(given) > 1:
        raise BertsmithError(f"{' and '.join(given)} each set {purpose}. Give only one.")
