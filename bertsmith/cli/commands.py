"""The commands. Each is a public function of `bertsmith`, its options class, and a report of the result."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import bertsmith
from bertsmith.cli import inspect_report, prepare_report, reports
from bertsmith.options import Options


class Command(NamedTuple):
    function: str
    options: str
    report: Callable[[Any, Any], None]

    @property
    def options_class(self) -> type[Options]:
        return getattr(bertsmith, self.options)

    def help(self) -> list[str]:
        """Returns what the command does, and an example.

        They are the two paragraphs of its options' docstring.
        """
        return (inspect.getdoc(self.options_class) or "").split("\n\n")


PREPARING = {
    "prepare": Command("prepare", "PrepareOptions", prepare_report.show),
    "vocab": Command("make_vocab", "VocabOptions", reports.vocab),
    "create-data": Command("create_data", "CreateDataOptions", reports.create_data),
    "inspect": Command("inspect", "InspectOptions", inspect_report.show),
}
TRAINING = {
    "pretrain": Command("pretrain", "PretrainOptions", reports.pretrain),
    "finetune": Command("finetune", "FinetuneOptions", reports.finetune),
    "compare": Command("compare", "CompareOptions", reports.compare),
}
USING = {
    "export": Command("export", "ExportOptions", reports.export),
    "predict": Command("predict", "PredictOptions", reports.predict),
    "evaluate": Command("evaluate", "EvaluateOptions", reports.evaluate),
    "score": Command("score", "ScoreOptions", reports.score),
    "fill-mask": Command("guess_masks", "FillMaskOptions", reports.fill_mask),
    "embed": Command("embed_file", "EmbedOptions", reports.embed),
    "attention": Command("draw_attention", "AttentionOptions", reports.attention),
}
GROUPS = {"Prepare data": PREPARING, "Train": TRAINING, "Use a model": USING}
COMMANDS = PREPARING | TRAINING | USING
# --help shows these beside a command's required flags, before all the others.
MAIN_FLAGS = {
    "prepare": "text_column document_boundary language deduplicate exclude_file num_shards",
    "vocab": "vocab_size model_size do_lower_case",
    "create-data": "max_seq_length num_shards do_whole_word_mask",
    "inspect": "verify plot",
    "pretrain": "input_file bert_config_file init_checkpoint train_batch_size num_train_steps train_hours "
    "learning_rate dry_run export_dir",
    "finetune": "train_file eval_file text_column label_column learning_rate num_train_epochs",
    "compare": "eval_file test_file learning_rates num_seeds",
    "export": "format quantize",
    "predict": "plain_text text_column",
    "evaluate": "output_file",
    "score": "text_column",
    "fill-mask": "top_k",
    "embed": "text_column pooling normalize",
    "attention": "output_file layers heads",
}

# `run` is apart from these: it has no flags and no report, since both are the script's own.
RUN_SUMMARY = "Run a script that was written for TensorFlow 1, as it is."
RUN_USAGE = "bertsmith run SCRIPT.py [its flags]\n       bertsmith run -m MODULE [its flags]"
RUN_EXAMPLE = "bertsmith run run_ner.py --do_train=true --data_dir=data --output_dir=run"
