"""Writes a model for other tools. The folder gets its name only once it has been read back and compared."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Iterator
from typing import Literal

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import assets, checkpoint, huggingface_reader, huggingface_writer, names
from bertsmith.formats.loading import Model, ModelOptions, load_model
from bertsmith.formats.sources import SAVED_MODEL_FILE
from bertsmith.model.config import BertConfig
from bertsmith.options import REQUIRED, option

__all__ = ["ExportOptions", "ExportSummary", "export"]

logger = logging.getLogger(__name__)

ExportFormat = Literal["checkpoint", "huggingface", "saved_model"]

_CHECKPOINT = "bert_model.ckpt"
_ASSET_FILES = {assets.VOCAB_FILE, assets.NOTES_FILE}
# A folder holds a model once it has one of these.
_MAIN_FILES = {f"{_CHECKPOINT}.index", SAVED_MODEL_FILE, huggingface_reader.WEIGHTS_FILE}
# For each format, the entries of its folder.
_LAYOUTS = (
    {*_ASSET_FILES, assets.CONFIG_FILE, f"{_CHECKPOINT}.index", f"{_CHECKPOINT}.data-00000-of-00001"},
    {*_ASSET_FILES, assets.CONFIG_FILE, SAVED_MODEL_FILE, "fingerprint.pb", "variables", "assets"},
    {
        *_ASSET_FILES,
        huggingface_reader.CONFIG_FILE,
        huggingface_reader.WEIGHTS_FILE,
        huggingface_reader.TOKENIZER_FILE,
        huggingface_reader.TOKENIZER_CONFIG_FILE,
        huggingface_writer.MODEL_CARD_FILE,
    },
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions(ModelOptions):
    export_dir: str = option(REQUIRED, "The folder to write: a new one, an empty one or an earlier export.")
    format: ExportFormat = option(
        "checkpoint", "The layout of Google's releases, a transformers folder, or a TensorFlow SavedModel."
    )


@dataclasses.dataclass(frozen=True)
class ExportSummary:
    source: str
    parameters: int
    size_in_bytes: int


def export(options: ExportOptions) -> ExportSummary:
    check_export_dir(options.export_dir)
    model, target = options.load_model(), _full_path(options.export_dir)
    if (_full_path(model.name) + "/").startswith(target + "/"):
        raise BertsmithError(
            f"--export_dir={options.export_dir} holds the model itself. Choose another folder."
        )
    model = _as_exported(model, options.format)
    with _replacing(target) as folder:
        if options.format == "checkpoint":
            _write_checkpoint(model, folder)
        elif options.format == "huggingface":
            huggingface_writer.write(model, folder)
        else:
            from bertsmith.formats import saved_model  # The others can do without tensorflow-text.

            saved_model.write(model, folder)
        difference = _difference(model, load_model(folder))
        if options.format == "saved_model" and not saved_model.computes_like(folder, model):
            difference = "outputs"
        if difference:
            raise BertsmithError(
                f"Read back, the export differs from {model.name} in its {difference}, so it was discarded. "
                "Check the disk and run the command again."
            )
    parameters = sum(value.size for value in model.weights.values())
    return ExportSummary(model.name, parameters, sum(map(files.size, _files_under(target))))


def check_export_dir(export_dir: str) -> None:
    """Refuses a path that holds anything but an earlier export."""
    if not export_dir:
        raise BertsmithError("--export_dir is empty. Name the folder to write.")
    path = _full_path(export_dir)
    if not files.exists(path):
        return
    if not files.is_dir(path):
        raise BertsmithError(f"--export_dir={export_dir} is a file. Name a new or empty folder.")
    if path == os.getcwd() or os.path.ismount(path):
        raise BertsmithError(
            f"--export_dir={export_dir} is the current folder or a mount point, which an export cannot "
            f"replace. Name a folder inside it, such as {os.path.join(export_dir, 'model')}."
        )
    entries = set(files.list_dir(path)) - {".DS_Store"}
    foreign = min((entries - layout for layout in _LAYOUTS), key=len)
    if entries and (foreign or not entries & _MAIN_FILES or assets.NOTES_FILE not in entries):
        raise BertsmithError(
            f"--export_dir={export_dir} holds files that no export wrote "
            f"({names.listing(sorted(foreign or entries), 3)}). Name a new or empty folder."
        )


def _full_path(path: str) -> str:
    return path.rstrip("/") if files.is_remote(path) else os.path.realpath(os.path.expanduser(path))


def _files_under(path: str) -> list[str]:
    if not files.is_dir(path):
        return [path]
    return [file for name in files.list_dir(path) for file in _files_under(os.path.join(path, name))]


def _move(folder: str, target: str) -> None:
    """An object store cannot rename a folder at once, so there the file that makes it a model goes last."""
    if not files.is_remote(folder):
        files.rename(folder, target)
        return
    for path in sorted(_files_under(folder), key=lambda path: os.path.basename(path) in _MAIN_FILES):
        moved = target + path.removeprefix(folder)
        files.make_dirs(os.path.dirname(moved))
        files.rename(path, moved)
    files.remove(folder)


@contextlib.contextmanager
def _replacing(target: str) -> Iterator[str]:
    """Yields a scratch folder that takes the place of `target` if all goes well."""
    parent, name = os.path.split(target)
    partial, replaced, lock = (
        os.path.join(parent, f".{name}.{end}") for end in ("partial", "replaced", "lock")
    )
    with files.exclusive(lock, refusal=f"Another process is exporting to {target}. Wait until it ends."):
        files.remove(partial)  # What a killed export left.
        files.make_dirs(partial)
        try:
            yield partial
            for path in _files_under(partial):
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


def _as_exported(model: Model, format: ExportFormat) -> Model:
    weights, facts = model.weights, model.facts
    if model.task is None and model.missing_parts:
        logger.warning(
            f"{model.name} has no {' and no '.join(model.missing_parts)}, so neither has the export."
        )
    if format == "huggingface" and model.task is not None and model.task.name != "classify":
        # These tasks do not use the pooler, and their classes there have none.
        weights = {name: value for name, value in weights.items() if not name.startswith("bert/pooler/")}
    if format == "huggingface" and model.truncation == "head_tail":
        logger.warning(
            "transformers has no head_tail truncation, and will keep only the head of a long text."
        )
    if step := re.search(r"model\.ckpt-(\d+)$", model.name):
        facts = facts | {"exported_step": int(step[1])}
    return dataclasses.replace(model, weights=weights, facts=facts)


def _write_checkpoint(model: Model, folder: str) -> None:
    config, casing = model.config, model.casing
    if config.hidden_act == "gelu_erf":
        _warn_of_the_original("the exact (erf) GELU", "uses the tanh approximation")
    if config.layer_norm_eps != BertConfig.layer_norm_eps:
        _warn_of_the_original(f"layer_norm_eps={config.layer_norm_eps}", f"uses {BertConfig.layer_norm_eps}")
    if casing.strip_accents != casing.do_lower_case:
        _warn_of_the_original(f"strip_accents={casing.strip_accents}", "ties that to do_lower_case")
    checkpoint.write(os.path.join(folder, _CHECKPOINT), model.weights)
    model.assets.save(folder)


def _warn_of_the_original(setting: str, habit: str) -> None:
    logger.warning(
        f"This model uses {setting}. The export records that and bertsmith follows it, but "
        f"google-research/bert always {habit}, so its outputs will differ a little."
    )


def _difference(model: Model, copy: Model) -> str | None:
    for field in ("config", "vocabulary", "casing"):
        if getattr(model, field) != getattr(copy, field):
            return field
    if model.task and not (copy.task and model.task.labels == copy.task.labels):
        return "labels"
    for name in sorted(model.weights.keys() | copy.weights.keys()):
        if not np.array_equal(model.weights.get(name, ()), copy.weights.get(name, ())):
            return f"weight {name}"
    return None
