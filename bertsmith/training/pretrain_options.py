"""The flags of `bertsmith pretrain`."""

import dataclasses
from typing import Literal

from bertsmith.errors import BertsmithError
from bertsmith.formats.export import ExportFormat
from bertsmith.options import option
from bertsmith.training.run_config import RunOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainOptions(RunOptions):
    input_file: str | None = option(
        None, "The records to train on: files, globs or folders, comma-separated."
    )
    bert_config_file: str | None = option(
        None, "The architecture. By default, that of --init_checkpoint or of the run in --output_dir."
    )
    init_checkpoint: str | None = option(None, "A checkpoint, an export or a hub name to start from.")
    vocab_file: str | None = option(None, "The vocabulary of records that have no manifest.")
    do_lower_case: bool | None = option(None, "The casing of records that have no manifest.")
    max_seq_length: int | None = option(None, "Read from the records. If given, it must agree.")
    max_predictions_per_seq: int | None = option(None, "Read from the records. If given, it must agree.")

    do_train: bool = option(False, "Trains.")
    train_batch_size: int = option(32, "Rows in one update, over all replicas.", minimum=1)
    num_train_steps: int = option(100_000, "The step at which training ends.", minimum=1)
    recipe: Literal["original", "fast"] = option(
        "original", "fast learns sooner from scratch. It changes the initial weights and the defaults below."
    )
    learning_rate: float | None = option(None, "The peak rate. 5e-5 in the original recipe.", minimum=0)
    num_warmup_steps: int | None = option(
        None, "Steps of rising rate. 10000 in the original recipe.", minimum=0
    )
    optimizer: Literal["bert_adam", "adamw", "lamb"] | None = option(
        None, "bert_adam in the original recipe."
    )
    weight_decay_rate: float | None = option(None, "0.01 in the original recipe.", minimum=0)
    beta_1: float | None = option(None, "0.9 in the original recipe.", minimum=0, maximum=0.999999)
    beta_2: float | None = option(None, "0.999 in the original recipe.", minimum=0, maximum=0.999999)
    max_gradient_norm: float = option(1.0, "Gradients are clipped to this global norm; 0 is off.", minimum=0)
    dropout_prob: float | None = option(
        None,
        "Replaces the config's two dropout rates in this run, but not in its exports.",
        minimum=0,
        maximum=0.9,
    )
    pack_sequences: bool | None = option(None, "Puts several examples in a row. Off in the original recipe.")
    dynamic_masking: bool | None = option(None, "Draws new masks every epoch. Off in the original recipe.")
    masked_lm_prob: float | None = option(
        None,
        "The share of tokens that --dynamic_masking hides. By default, the records'.",
        minimum=0.01,
        maximum=0.9,
    )
    do_whole_word_mask: bool | None = option(
        None, "Whether --dynamic_masking hides whole words. By default, as the records' manifest says."
    )

    do_eval: bool = option(False, "Evaluates at the end, and writes eval_results.txt.")
    eval_file: str | None = option(
        None, "Held-out records, evaluated whole during training and by --do_eval."
    )
    eval_every_steps: int | None = option(
        None, "Steps between evaluations of --eval_file. By default, --save_checkpoints_steps.", minimum=1
    )
    eval_batch_size: int = option(8, "Records in one batch of evaluation.", minimum=1)
    max_eval_steps: int | None = option(
        None, "The most batches that --do_eval reads. By default 100, or all of --eval_file.", minimum=1
    )

    export_dir: str | None = option(None, "Exports the model to this folder at the end.")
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
            raise BertsmithError(
                "--recipe=fast is for training from scratch. Leave it out to use --init_checkpoint."
            )
        dynamic = self.recipe == "fast" if self.dynamic_masking is None else self.dynamic_masking
        for name in ("masked_lm_prob", "do_whole_word_mask"):
            if getattr(self, name) is not None and not dynamic:
                raise BertsmithError(
                    f"--{name} cannot change the masks in the records. Add --dynamic_masking."
                )
