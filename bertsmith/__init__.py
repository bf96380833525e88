"""The BERT pretraining pipeline on today's TensorFlow. Each command is a function and its options."""

import sys
from typing import TYPE_CHECKING

from bertsmith.lazy import public_names

if TYPE_CHECKING:
    from bertsmith.corpus.prepare import prepare
    from bertsmith.corpus.prepare_options import PrepareOptions
    from bertsmith.corpus.vocab import VocabOptions, make_vocab
    from bertsmith.data import CreateDataOptions, create_data
    from bertsmith.downstream.attention import AttentionOptions, draw_attention
    from bertsmith.downstream.embed import EmbedOptions, embed_file
    from bertsmith.downstream.export import export
    from bertsmith.downstream.fill_mask import FillMaskOptions, guess_masks
    from bertsmith.downstream.score import ScoreOptions, score
    from bertsmith.finetuning.compare import compare
    from bertsmith.finetuning.options import CompareOptions, EvaluateOptions, FinetuneOptions, PredictOptions
    from bertsmith.finetuning.predict import evaluate, predict
    from bertsmith.finetuning.run import finetune
    from bertsmith.formats.export import ExportOptions
    from bertsmith.pretraining.options import PretrainOptions
    from bertsmith.pretraining.run import pretrain
    from bertsmith.runs.inspection import InspectOptions, inspect

if sys.platform == "win32":
    raise ImportError(
        "bertsmith needs file locks and signals that Windows lacks. Install and run it under WSL."
    )

__version__ = "0.4.0"
__all__, __getattr__, __dir__ = public_names(
    __name__,
    {
        "data": "CreateDataOptions create_data",
        "downstream.attention": "AttentionOptions draw_attention",
        "downstream.embed": "EmbedOptions embed_file",
        "downstream.export": "export",
        "downstream.fill_mask": "FillMaskOptions guess_masks",
        "downstream.score": "ScoreOptions score",
        "finetuning.compare": "compare",
        "finetuning.options": "CompareOptions EvaluateOptions FinetuneOptions PredictOptions",
        "finetuning.predict": "evaluate predict",
        "finetuning.run": "finetune",
        "formats.export": "ExportOptions",
        "corpus.vocab": "VocabOptions make_vocab",
        "runs.inspection": "InspectOptions inspect",
        "pretraining.options": "PretrainOptions",
        "pretraining.run": "pretrain",
        "corpus.prepare": "prepare",
        "corpus.prepare_options": "PrepareOptions",
    },
)
