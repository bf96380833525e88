"""Writes a model for other tools. The folder gets its name only once it has been read back and compared.

The command is `downstream/export.py`, which can also read a user's file to measure quantising on.
"""

import dataclasses
import functools
import logging
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from bertsmith import files
from bertsmith.errors import BertsmithError, import_extra, listing
from bertsmith.formats import (
    checkpoint,
    export_folder,
    held_out_loss,
    hub,
    huggingface_writer,
    provenance,
    read_back,
    roberta_positions,
)
from bertsmith.formats.assets import Assets
from bertsmith.formats.export_folder import check_export_dir
from bertsmith.formats.loading import Model, WholeModelOptions
from bertsmith.formats.sources import assets_folder
from bertsmith.model.architecture import Architecture
from bertsmith.model.bert_config import POOLER, BertConfig
from bertsmith.options import REQUIRED, PathName, option
from bertsmith.progress import Progress, no_progress

if TYPE_CHECKING:
    from bertsmith.formats.onnx.quantizing import MakeMeasure

__all__ = ["ExportOptions", "ExportSummary", "export"]

logger = logging.getLogger(__name__)

ExportFormat = Literal["checkpoint", "huggingface", "onnx", "saved_model"]
Facts = dict[str, str]
# This gets the model and the folder that has its ONNX file, adds the int8 file, and returns what it measured.
Quantize = Callable[[Model, str], Facts]

DEFAULT_MAX_INT8_LOSS = 1.0
_TENSORFLOW_FORMATS = ("checkpoint", "saved_model")  # The other two are folders of transformers.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions(WholeModelOptions):
    """Write a model as a checkpoint, a Hugging Face folder, an ONNX file or a SavedModel.

    bertsmith export --checkpoint=run --export_dir=my-bert --format=huggingface
    """

    export_dir: PathName = option(REQUIRED, "A new folder, an empty one, or an earlier export to replace.")
    format: ExportFormat | None = option(
        None,
        "The layout of Google's releases, a transformers folder, that with an ONNX file, or a SavedModel. "
        "By default checkpoint, or huggingface for a model that only that can hold, or onnx with --quantize.",
    )
    quantize: Literal["int8"] | None = option(
        None, "onnx: adds a file of a quarter of the size, and measures it."
    )
    eval_file: PathName | None = option(
        None, "What --quantize is measured on: a file like the training file or, without a task, your texts."
    )
    max_int8_loss: float | None = option(
        None,
        "The points, of 100, that --quantize may cost.",
        usual=DEFAULT_MAX_INT8_LOSS,
        minimum=0,
        maximum=100,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.quantize and self.format not in (None, "onnx"):
            raise BertsmithError(f"--quantize is for --format=onnx, not {self.format}. Leave one out.")
        for flag, value in (("--eval_file", self.eval_file), ("--max_int8_loss", self.max_int8_loss)):
            if value is not None and not self.quantize:
                raise BertsmithError(f"{flag} is for measuring --quantize=int8. Add that, or leave it out.")


@dataclasses.dataclass(frozen=True)
class ExportSummary:
    source: str
    parameters: int
    size_in_bytes: int  # This is the size of the whole folder.
    left_out: tuple[str, ...] = ()  # The format has no place for these weights of the source.
    format: ExportFormat = "checkpoint"
    int8: Facts = dataclasses.field(default_factory=dict)  # This is what quantising measured.
    onnx_file: str | None = None  # The card's program loads this file.
    onnx_size_in_bytes: int = 0  # This is the size of that file with its external data.


def export(options: ExportOptions, *, progress: Progress = no_progress) -> ExportSummary:
    """Writes the model that the options name. It reads no `eval_file`, as `bertsmith.export` does."""
    if options.eval_file:
        raise BertsmithError("This function cannot read an eval_file. Call bertsmith.export, which can.")
    return write_export(options)


def write_export(options: ExportOptions, make_measure: "MakeMeasure | None" = None) -> ExportSummary:
    """Loads and writes the model. Without `make_measure`, quantising is measured on built-in texts."""
    quantize = functools.partial(_quantize, options, make_measure) if options.quantize else None
    check_export_dir(options.export_dir, options.input_paths())
    source = options.load_model()
    format = choose_format(options.format or _implied_format(source, quantize), source.assets)
    model = _with_run_facts(source, is_named_by_user=not files.is_dir(options.checkpoint))
    model = _as_exported(model, format)

    target = export_folder.full_path(options.export_dir)
    # A GPU multiplies float32 in TF32, whose rounding alone would make the export differ from the model.
    with export_folder.replacing(target) as folder, checkpoint.on_local_cpu():
        measured = _write(model, folder, format, quantize)
        _check(model, folder, format)
        export_folder.write_receipts(folder, with_subfolders=format != "saved_model")

    summary = ExportSummary(
        source=model.name,
        parameters=sum(value.size for value in model.all_weights.values()),
        size_in_bytes=sum(files.size(path) for path in files.walk(target)),
        left_out=tuple(sorted(source.all_weights.keys() - model.all_weights.keys())),
        format=format,
        int8=measured,
    )
    if format != "onnx":
        return summary
    from bertsmith.formats.onnx import writer

    onnx_file = writer.served_file(is_quantized=quantize is not None)
    return dataclasses.replace(
        summary, onnx_file=onnx_file, onnx_size_in_bytes=writer.size(target, onnx_file)
    )


def choose_format(asked: ExportFormat | None, model: Assets) -> ExportFormat:
    """Returns the format that was asked for, or else the model's default. Refuses one that cannot hold it."""
    assert model.config and model.vocabulary
    if asked == "onnx":
        for package in ("onnx", "onnxruntime"):
            import_extra(package, extra="onnx", purpose="The format onnx")

    # Google's layout and our SavedModel hold only a BERT with its own WordPiece.
    is_bert = model.config.MODEL_TYPE == "bert"
    if is_bert and not model.vocabulary.own_casing:
        return asked or "checkpoint"
    if asked in _TENSORFLOW_FORMATS:
        what = "this tokenizer" if is_bert else f"a {model.config.MODEL_TYPE}"
        raise BertsmithError(f"The format {asked} cannot hold {what}. Choose huggingface.")
    _check_transformers_holds(model.config)
    return asked or "huggingface"


def _implied_format(model: Model, quantize: Quantize | None) -> ExportFormat | None:
    if quantize is not None:
        return "onnx"
    if model.sentence_modules:
        return "huggingface"
    return None


def _check_transformers_holds(config: Architecture) -> None:
    """Refuses a setting for which transformers has no key, so that a run learns of it before it trains."""
    config = config.with_normalized_activation()
    # In transformers the tokenizer has a say in how positions are counted, so the config alone cannot tell.
    config = roberta_positions.with_plain_positions(config, None)
    lost_setting = read_back.config_difference(config, config.from_transformers(config.to_transformers()))
    if lost_setting:
        raise BertsmithError(
            f"transformers has no such {config.MODEL_TYPE}, so it cannot be exported: there, {lost_setting}. "
            "Train it with that value in the config."
        )


def _with_run_facts(model: Model, *, is_named_by_user: bool) -> Model:
    """Adds what its run knows of a checkpoint to its facts.

    Refuses weights that our own learning rate made worse, unless the user named that very checkpoint.
    """
    numbered = re.search(r"model\.ckpt-(\d+)$", model.name)
    if not numbered:
        return model
    step = int(numbered[1])
    folder = os.path.dirname(model.name)
    run_folder = assets_folder(folder)
    changes = held_out_loss.loss_changes(run_folder, step)
    we_chose_the_rate = held_out_loss.RATE_CHOSEN_BY in model.facts
    if we_chose_the_rate and held_out_loss.has_got_worse(changes) and not is_named_by_user:
        raise held_out_loss.refusal(folder, step, changes)
    facts = {
        **model.facts,
        "exported_step": step,
        **held_out_loss.describe(changes),
        **provenance.public_facts(run_folder),
    }
    return dataclasses.replace(model, facts=facts)


def _as_exported(model: Model, format: ExportFormat) -> Model:
    """Returns the model as the format holds it, and warns of what is lost."""
    other_weights = model.other_weights
    if other_weights and format != "checkpoint":
        logger.warning(
            f"A {format} export has no place for these weights of {model.name}, so they are left out: "
            f"{listing(sorted(other_weights), 12)}. --format=checkpoint keeps them."
        )
        other_weights = {}
    if model.sentence_modules and format in _TENSORFLOW_FORMATS:
        raise BertsmithError(
            f"The format {format} cannot hold the sentence-transformers modules of {model.name}. "
            "Choose huggingface, or give --sentence_modules=false for the encoder alone."
        )
    _warn_of_missing_heads(model, format)

    weights = model.weights
    if format not in _TENSORFLOW_FORMATS and not huggingface_writer.class_has_pooler(model):
        weights = {name: value for name, value in weights.items() if not name.startswith(f"{POOLER}/")}
    config, weights = roberta_positions.for_transformers(model.config, weights, model.vocabulary)
    return dataclasses.replace(
        model,
        config=config,
        weights=weights,
        other_weights=other_weights,
        facts=_without_local_paths(model.facts),
    )


def _warn_of_missing_heads(model: Model, format: ExportFormat) -> None:
    is_for_vectors = model.sentence_modules is not None or format == "onnx"
    if model.task or is_for_vectors:
        return
    missing_heads = [part for part in model.missing_parts if part != "pooler"]
    if missing_heads:
        logger.warning(f"{model.name} has no {' and no '.join(missing_heads)}, nor will the export.")


def _without_local_paths(facts: dict[str, Any]) -> dict[str, Any]:
    """Keeps only the last part of each path to another model, because an export may be published."""
    public = dict(facts)
    for name in ("init_checkpoint", "teacher"):
        path = facts.get(name)
        if path and not hub.is_name(str(path)):
            public[name] = os.path.basename(str(path).rstrip("/"))
    return public


def _write(model: Model, folder: str, format: ExportFormat, quantize: Quantize | None) -> Facts:
    """Writes the model's files, and returns what `quantize` has measured.

    Two writers are imported only here, because the other formats work without onnx and tensorflow-text.
    """
    if format == "onnx":
        from bertsmith.formats.onnx import writer

        return writer.write(model, folder, quantize)
    if format == "saved_model":
        from bertsmith.formats import saved_model

        saved_model.write(model, folder)
    elif format == "huggingface":
        huggingface_writer.write(model, folder)
    else:
        _write_checkpoint(model, folder)
    return {}


def _quantize(options: ExportOptions, make_measure: "MakeMeasure | None", model: Model, folder: str) -> Facts:
    from bertsmith.formats.onnx import quantizing

    max_loss = DEFAULT_MAX_INT8_LOSS if options.max_int8_loss is None else options.max_int8_loss
    return quantizing.add_int8(model, folder, make_measure or quantizing.agreement_on_sample_texts, max_loss)


def _check(model: Model, folder: str, format: ExportFormat) -> None:
    """Refuses an export that is not the model. The ONNX writer has compared its outputs already."""
    read_back.check_read_back(model, folder, format)
    if format == "saved_model":
        from bertsmith.formats import saved_model

        if not saved_model.computes_like(folder, model):
            raise read_back.fault_of_format(model, "outputs", format)


def _write_checkpoint(model: Model, folder: str) -> None:
    config = model.config
    casing = model.casing
    if config.hidden_act == "gelu_erf":
        _warn_that_the_original_differs("the exact (erf) GELU", "uses the tanh approximation")
    if config.layer_norm_eps != BertConfig.layer_norm_eps:
        _warn_that_the_original_differs(
            f"layer_norm_eps={config.layer_norm_eps}", f"uses {BertConfig.layer_norm_eps}"
        )
    if casing.strip_accents != casing.do_lower_case:
        _warn_that_the_original_differs(f"strip_accents={casing.strip_accents}", "ties that to do_lower_case")
    checkpoint.write(os.path.join(folder, export_folder.CHECKPOINT_NAME), model.all_weights)
    model.assets.save(folder)


def _warn_that_the_original_differs(setting: str, original_behaviour: str) -> None:
    logger.warning(
        f"This model uses {setting}. The export records that and bertsmith follows it, but "
        f"google-research/bert always {original_behaviour}, so its outputs will differ a little."
    )
