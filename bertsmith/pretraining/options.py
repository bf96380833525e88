"""The flags of `bertsmith pretrain`."""

import dataclasses
from typing import Literal

from bertsmith.errors import BertsmithError
from bertsmith.estimator.config import MAX_BATCH_SIZE, EngineOptions
from bertsmith.formats.export import ExportFormat
from bertsmith.options import REQUIRED, PathList, PathName, option
from bertsmith.text.casing import CasingOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainOptions(CasingOptions, EngineOptions):
    """Train and evaluate on records (run_pretraining.py).

    bertsmith pretrain --do_train --input_file=records/train \\
        --bert_config_file=vocab/bert_config.json --output_dir=run
    """

    output_dir: PathName = option(REQUIRED, "The folder for checkpoints and results. A run in it resumes.")
    input_file: PathList | None = option(None, "The records to train on: files, globs or folders.")
    bert_config_file: PathName | None = option(
        None, "The architecture. By default, that of --init_checkpoint or of the run in --output_dir."
    )
    init_checkpoint: PathName | None = option(None, "A checkpoint, an export or a hub name to start from.")
    vocab_file: PathName | None = option(None, "The vocabulary of records that have no manifest.")
    max_seq_length: int | None = option(None, "If given, it must be that of the records.")
    max_predictions_per_seq: int | None = option(
        None, "If given, it must be that of the records. For records without masks, the most to draw."
    )

    do_train: bool = option(False, "Train, up to --num_train_steps.")
    train_batch_size: int = option(
        32, "Rows in one update, over all replicas.", minimum=1, maximum=MAX_BATCH_SIZE
    )
    num_train_steps: int = option(100_000, "The step at which training ends.", minimum=1)
    recipe: Literal["original", "fast"] = option(
        "original", "fast learns sooner from scratch. It changes the initial weights and some defaults."
    )
    learning_rate: float | None = option(None, "The peak rate; by default 5e-5, or the recipe's.", minimum=0)
    num_warmup_steps: int | None = option(
        None, "Steps of warm-up; by default 10000, or the recipe's.", minimum=0
    )
    optimizer: Literal["bert_adam", "adamw", "lamb"] | None = option(
        None, "The optimizer; by default bert_adam, or the recipe's."
    )
    weight_decay_rate: float | None = option(None, "Decoupled weight decay; by default 0.01.", minimum=0)
    beta_1: float | None = option(None, "Adam's beta 1; by default 0.9.", minimum=0, maximum=0.999999)
    beta_2: float | None = option(
        None, "Adam's beta 2; by default 0.999, or the recipe's.", minimum=0, maximum=0.999999
    )
    max_gradient_norm: float = option(1.0, "Gradients are clipped to this global norm; 0 is off.", minimum=0)
    dropout_prob: float | None = option(
        None,
        "Replaces the config's two dropout rates in this run, but not in its exports.",
        minimum=0,
        maximum=0.9,
    )
    pack_sequences: bool | None = option(None, "Put several examples in a row, as the fast recipe does.")
    dynamic_masking: bool | None = option(None, "Draw new masks for every batch, as the fast recipe does.")
    masked_lm_prob: float | None = option(
        None,
        "The share of tokens that --dynamic_masking hides. By default, the records'.",
        minimum=0.01,
        maximum=0.9,
    )
    do_whole_word_mask: bool | None = option(
        None, "Whether --dynamic_masking hides whole words. By default, as the records' manifest says."
    )

    do_eval: bool = option(False, "Evaluate at the end, and write eval_results.txt.")
    eval_file: PathList | None = option(None, "Held-out records, for evaluation during and after training.")
    eval_every_steps: int | None = option(
        None, "Steps between evaluations of --eval_file. By default, --save_checkpoints_steps.", minimum=1
    )
    eval_batch_size: int = option(8, "Records in one batch of evaluation.", minimum=1)
    max_eval_steps: int | None = option(
        None, "The most batches that --do_eval reads. By default 100, or all of --eval_file.", minimum=1
    )

    export_dir: PathName | None = option(None, "Export the model to this folder at the end.")
    export_format: ExportFormat = option("checkpoint", "The format of --export_dir.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.do_train or self.do_eval):
            raise BertsmithError("There is nothing to do. Give --do_train, --do_eval or both.")
        if not self.input_file and (self.do_train or not self.eval_file):
            raise BertsmithError("Give --input_file, the records that create-data wrote.")
        if self.eval_every_steps and not self.eval_file:
            raise BertsmithError("--eval_every_steps needs held-out records. Give --eval_file.")
        if self.recipe == "fast" and self.init_checkpoint:
            raise BertsmithError("--recipe=fast trains from scratch. Leave it out to use --init_checkpoint.")
        dynamic = self.recipe == "fast" if self.dynamic_masking is None else self.dynamic_masking
        for name in ("masked_lm_prob", "do_whole_word_mask"):
            if getattr(self, name) is not None and not dynamic:
                raise BertsmithError(f"--{name} cannot change stored masks. Add --dynamic_masking.")
