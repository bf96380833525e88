"""Writes a model for other tools. The folder gets its name only once it has been read back and compared."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError, import_extra, listing
from bertsmith.files import outputs
from bertsmith.formats import (
    assets,
    checkpoint,
    held_out_loss,
    hub,
    huggingface_reader,
    huggingface_writer,
    provenance,
    roberta_positions,
    tokenizer_files,
    upgrades,
)
from bertsmith.formats.assets import Assets
from bertsmith.formats.loading import Model, WholeModelOptions, load_model
from bertsmith.formats.model_card import MODEL_CARD_FILE
from bertsmith.formats.sources import SAVED_MODEL_FILE, Weights, companions_folder
from bertsmith.lazy import public_names
from bertsmith.model.architecture import Architecture
from bertsmith.model.bert_config import BertConfig
from bertsmith.options import REQUIRED, PathName, option

# The command itself scores a model on its task, which this layer knows nothing of.
__all__, __getattr__, __dir__ = public_names(
    __name__, {"downstream.export": "export", "formats.export": "ExportOptions ExportSummary"}
)

logger = logging.getLogger(__name__)

ExportFormat = Literal["checkpoint", "huggingface", "onnx", "saved_model"]
Facts = dict[str, str]

_CHECKPOINT = "bert_model.ckpt"
_ASSET_FILES = {tokenizer_files.VOCAB_FILE, assets.NOTES_FILE}
# For each format, the entries of its folder.
_LAYOUTS = (
    {*_ASSET_FILES, assets.CONFIG_FILE, f"{_CHECKPOINT}.index", f"{_CHECKPOINT}.data-00000-of-00001"},
    {*_ASSET_FILES, assets.CONFIG_FILE, SAVED_MODEL_FILE, "fingerprint.pb", "variables", "assets"},
    {
        *_ASSET_FILES,
        huggingface_reader.CONFIG_FILE,
        huggingface_reader.WEIGHTS_FILE,
        tokenizer_files.TOKENIZER_FILE,
        tokenizer_files.SETTINGS_FILE,
        MODEL_CARD_FILE,
    },
)
_OUR_FAULT = (
    "The model is unharmed, and the fault is in how bertsmith writes or reads the format {format}. "
    "Please report it, and choose another --format if one holds this model."
)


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
    max_int8_loss: float = option(
        1.0, "The points, of 100, that --quantize may cost.", minimum=0, maximum=100
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.quantize and self.format not in (None, "onnx"):
            raise BertsmithError(f"--quantize is for --format=onnx, not {self.format}. Leave one out.")
        if not self.quantize and (flags := self.given.keys() & {"eval_file", "max_int8_loss"}):
            raise BertsmithError(
                f"--{min(flags)} is for measuring --quantize=int8. Add that, or leave it out."
            )


@dataclasses.dataclass(frozen=True)
class ExportSummary:
    source: str
    parameters: int
    size_in_bytes: int
    left_out: tuple[str, ...] = ()  # The source's weights for which the format has no place.
    format: ExportFormat = "checkpoint"
    int8: Facts = dataclasses.field(default_factory=dict)  # What was measured.
    onnx_file: str | None = None  # The one that the card's program loads.
    onnx_size_in_bytes: int = 0  # That file's size, with its external data. `size_in_bytes` is the folder's.


def write_export(
    options: ExportOptions, quantize: Callable[[Model, str], Facts] | None = None
) -> ExportSummary:
    """`quantize` gets the model and the folder that has its ONNX file."""
    check_export_dir(options.export_dir, options.input_paths())
    source, target = options.load_model(), _full_path(options.export_dir)
    asked = options.format or ("onnx" if quantize else "huggingface" if source.sentence_modules else None)
    format, int8 = choose_format(asked, source.assets), {}
    model = _as_exported(_with_history(source, is_named=not files.is_dir(options.checkpoint)), format)
    with _replacing(target) as folder:
        if format == "checkpoint":
            _write_checkpoint(model, folder)
        elif format == "huggingface":
            huggingface_writer.write(model, folder)
        elif format == "onnx":
            from bertsmith.formats.onnx import writer

            int8 = writer.write(model, folder, quantize)
        else:
            from bertsmith.formats import saved_model  # The others can do without tensorflow-text.

            saved_model.write(model, folder)
        _check_read_back(model, load_model(folder), format)
        if format == "saved_model" and not saved_model.computes_like(folder, model):
            raise _discarded(model, "outputs", _OUR_FAULT.format(format=format))
        names = (path.removeprefix(f"{folder}/") for path in files.walk(folder))
        described = [
            name
            for name in names
            if name.endswith((".json", ".txt", ".md")) or ("/" in name and format != "saved_model")
        ]
        outputs.sign(folder, described, into=assets.NOTES_FILE)
    kept = _all_weights(model)
    parameters, size = sum(value.size for value in kept.values()), sum(map(files.size, files.walk(target)))
    left_out = tuple(sorted(_all_weights(source).keys() - kept))
    summary = ExportSummary(model.name, parameters, size, left_out, format, int8)
    if format == "onnx":
        served = writer.served_file(is_quantized=bool(quantize))
        return dataclasses.replace(summary, onnx_file=served, onnx_size_in_bytes=writer.size(target, served))
    return summary


def choose_format(asked: ExportFormat | None, model: Assets) -> ExportFormat:
    """Google's layout and our SavedModel hold only BERT with its own WordPiece."""
    assert model.config and model.vocabulary
    if asked == "onnx":
        for package in ("onnx", "onnxruntime"):
            import_extra(package, extra="onnx", purpose="The format onnx")
    if model.config.MODEL_TYPE == "bert" and not model.vocabulary.own_casing:
        return asked or "checkpoint"
    if asked in ("checkpoint", "saved_model"):
        what = "this tokenizer" if model.config.MODEL_TYPE == "bert" else f"a {model.config.MODEL_TYPE}"
        raise BertsmithError(f"The format {asked} cannot hold {what}. Choose huggingface.")
    _check_transformers_holds(model.config)
    return asked or "huggingface"


def _check_transformers_holds(config: Architecture) -> None:
    """A `bert_config.json` can set what transformers has no key for. This says so before a run trains."""
    config = dataclasses.replace(config, hidden_act=(config.hidden_act or "linear").lower())
    config = roberta_positions.with_plain_positions(config, None)  # There, the tokenizer has a say in that.
    if setting := _config_difference(config, config.from_transformers(config.to_transformers())):
        raise BertsmithError(
            f"transformers has no such {config.MODEL_TYPE}, so it cannot be exported: there, {setting}. "
            "Train it with that value in the config."
        )


def check_export_dir(folder: str, inputs: Iterable[str] = ()) -> None:
    # Other tools add to the folders of ONNX files and of modules, so only receipts can vouch for those.
    signed = outputs.receipts(folder, assets.NOTES_FILE) if files.is_dir(folder) else {}
    layouts = [layout | {name.partition("/")[0] for name in signed} for layout in _LAYOUTS]
    outputs.check_replaced_folder(
        "--export_dir", folder, layouts=layouts, mark=assets.NOTES_FILE, inputs=inputs
    )
    inner = {os.path.join(folder, name.partition("/")[0]) for name in signed if "/" in name}
    nested = [path.removeprefix(os.path.join(folder, "")) for each in inner for path in files.walk(each)]
    unsigned = [name for name in nested if name not in signed and not name.endswith(".DS_Store")]
    outputs.check_own("--export_dir", folder, [*unsigned, *upgrades.edited_without_receipts(folder)], {})


def _full_path(path: str) -> str:
    return path.rstrip("/") if files.is_remote(path) else os.path.realpath(path)


def _move(folder: str, target: str) -> None:
    """An object store cannot rename a folder at once, so there the file that makes it a model goes last."""
    if not files.is_remote(folder):
        files.rename(folder, target)
        return
    for path in sorted(
        files.walk(folder), key=lambda p: bool(outputs.MODEL_FILE.fullmatch(os.path.basename(p)))
    ):
        moved = target + path.removeprefix(folder)
        files.make_dirs(os.path.dirname(moved))
        files.rename(path, moved)
    files.remove(folder)


@contextlib.contextmanager
def _replacing(target: str) -> Iterator[str]:
    """Yields a scratch folder that takes the place of `target` if all goes well."""
    partial, replaced, lock = (files.hidden_beside(target, end) for end in ("partial", "replaced", "lock"))
    with files.exclusive(lock, refusal=f"Another process is exporting to {target}. Wait until it ends."):
        files.remove(partial)  # What a killed export left.
        files.make_dirs(partial)
        try:
            yield partial
            for path in files.walk(partial):
                files.sync(path)
            check_export_dir(target)
            if files.exists(target):
                files.remove(replaced)
                _move(target, replaced)
            _move(partial, target)
            files.remove(replaced)
        except OSError as error:
            error.filename = error.filename and str(error.filename).replace(partial, target)
            raise
        finally:
            files.remove(partial)
            if files.exists(replaced) and not files.exists(target):
                _move(replaced, target)


def _with_history(model: Model, *, is_named: bool) -> Model:
    """Adds what its run knows of a checkpoint to its facts.

    Refuses weights that our own learning rate made worse, unless the user named that very checkpoint.
    """
    found = re.search(r"model\.ckpt-(\d+)$", model.name)
    if not found:
        return model
    step = int(found[1])
    folder = os.path.dirname(model.name)
    run = companions_folder(folder)
    changes = held_out_loss.loss_changes(run, step)
    if held_out_loss.RATE_CHOSEN_BY in model.facts and held_out_loss.has_got_worse(changes) and not is_named:
        raise held_out_loss.refusal(folder, step, changes)
    facts = {"exported_step": step} | held_out_loss.describe(changes) | provenance.public_facts(run)
    return dataclasses.replace(model, facts=model.facts | facts)


def _as_exported(model: Model, format: ExportFormat) -> Model:
    weights, others, facts = model.weights, model.other_weights, model.facts
    if others and format != "checkpoint":
        logger.warning(
            f"A {format} export has no place for these weights of {model.name}, so they are left out: "
            f"{listing(sorted(others), 12)}. --format=checkpoint keeps them."
        )
        others = {}
    if model.sentence_modules and format in ("checkpoint", "saved_model"):
        raise BertsmithError(
            f"The format {format} cannot hold the sentence-transformers modules of {model.name}. "
            "Choose huggingface, or give --sentence_modules=false for the encoder alone."
        )
    is_for_vectors = model.sentence_modules or format == "onnx"
    if not (model.task or is_for_vectors) and (
        heads := [part for part in model.missing_parts if part != "pooler"]
    ):
        logger.warning(f"{model.name} has no {' and no '.join(heads)}, nor will the export.")
    has_pooler = huggingface_writer.architecture(model).endswith(
        ("PreTraining", "Model", "SequenceClassification")
    )
    if format in ("huggingface", "onnx") and not has_pooler:
        weights = {name: value for name, value in weights.items() if not name.startswith("bert/pooler/")}
    for name in ("init_checkpoint", "teacher"):
        if (path := facts.get(name)) and not hub.is_name(str(path)):  # An export may be published.
            facts = facts | {name: os.path.basename(str(path).rstrip("/"))}
    config, weights = roberta_positions.for_transformers(model.config, weights, model.vocabulary)
    return dataclasses.replace(model, config=config, weights=weights, other_weights=others, facts=facts)


def _all_weights(model: Model) -> Weights:
    return model.weights | model.other_weights


def _write_checkpoint(model: Model, folder: str) -> None:
    config, casing = model.config, model.casing
    if config.hidden_act == "gelu_erf":
        _warn_of_the_original("the exact (erf) GELU", "uses the tanh approximation")
    if isinstance(config, BertConfig) and config.layer_norm_eps != BertConfig.layer_norm_eps:
        _warn_of_the_original(f"layer_norm_eps={config.layer_norm_eps}", f"uses {BertConfig.layer_norm_eps}")
    if casing.strip_accents != casing.do_lower_case:
        _warn_of_the_original(f"strip_accents={casing.strip_accents}", "ties that to do_lower_case")
    checkpoint.write(os.path.join(folder, _CHECKPOINT), _all_weights(model))
    model.assets.save(folder)


def _warn_of_the_original(setting: str, habit: str) -> None:
    logger.warning(
        f"This model uses {setting}. The export records that and bertsmith follows it, but "
        f"google-research/bert always {habit}, so its outputs will differ a little."
    )


def _check_read_back(model: Model, copy: Model, format: ExportFormat) -> None:
    """Only a changed weight points to the disk. The other files would not parse if they were damaged."""
    if difference := _difference_in_description(model, copy):
        raise _discarded(model, difference, _OUR_FAULT.format(format=format))
    written = _all_weights(model)
    read = _all_weights(copy)
    if unmatched := sorted(written.keys() ^ read.keys()):
        raise _discarded(model, f"weight {unmatched[0]}", _OUR_FAULT.format(format=format))
    for name in sorted(written):
        if not np.array_equal(written[name], read[name]):
            raise _discarded(model, f"weight {name}", "Check the disk and run the command again.")


def _discarded(model: Model, difference: str, advice: str) -> BertsmithError:
    return BertsmithError(
        f"Read back, the export differs from {model.name} in its {difference}, so it was discarded. {advice}"
    )


def _config_difference(config: Architecture, copy: Architecture) -> str | None:
    """Names the first setting that the copy has lost."""
    if type(config) is not type(copy):
        return f"the architecture {config.MODEL_TYPE} becomes {copy.MODEL_TYPE}"
    for name, value in dataclasses.asdict(config).items():
        if getattr(copy, name) != value:
            return f"{name}={value} becomes {getattr(copy, name)}"
    return None


def _difference_in_description(model: Model, copy: Model) -> str | None:
    if setting := _config_difference(model.config, copy.config):
        return f"config ({setting})"
    for field in ("vocabulary", "casing"):
        if getattr(model, field) != getattr(copy, field):
            return field
    if model.task and not (copy.task and model.task.labels == copy.task.labels):
        return "labels"
    if (modules := model.sentence_modules) and modules.contents != getattr(
        copy.sentence_modules, "contents", None
    ):
        return "sentence-transformers modules"
    return None
