"""Compares an export, as it is read back from the disk, with the model that it was written from."""

import dataclasses

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.formats.loading import Model, load_model
from bertsmith.model.architecture import Architecture


def check_read_back(model: Model, folder: str, format: str) -> None:
    """Refuses an export that does not load as the same model."""
    copy = load_model(folder)
    difference = _difference_in_description(model, copy)
    if difference:
        raise fault_of_format(model, difference, format)

    written = model.all_weights
    read = copy.all_weights
    unmatched_names = sorted(written.keys() ^ read.keys())
    if unmatched_names:
        raise fault_of_format(model, f"weight {unmatched_names[0]}", format)
    # Only a changed value points to the disk. The other files would not parse if they were damaged.
    for name in sorted(written):
        if not np.array_equal(written[name], read[name]):
            raise _discarded(model, f"weight {name}", "Check the disk and run the command again.")


def fault_of_format(model: Model, difference: str, format: str) -> BertsmithError:
    """Returns the error for an export that differs from its model through a bug of ours."""
    advice = (
        f"The model is unharmed, and the fault is in how bertsmith writes or reads the format {format}. "
        "Please report it, and choose another --format if one holds this model."
    )
    return _discarded(model, difference, advice)


def config_difference(config: Architecture, copy: Architecture) -> str | None:
    """Describes the first setting that the copy has lost, if there is one."""
    if type(config) is not type(copy):
        return f"the architecture {config.MODEL_TYPE} becomes {copy.MODEL_TYPE}"
    for name, value in dataclasses.asdict(config).items():
        if getattr(copy, name) != value:
            return f"{name}={value} becomes {getattr(copy, name)}"
    return None


def _difference_in_description(model: Model, copy: Model) -> str | None:
    """Names the first thing other than a weight that the copy has lost, if there is one."""
    setting = config_difference(model.config, copy.config)
    if setting:
        return f"config ({setting})"
    if model.vocabulary != copy.vocabulary:
        return "vocabulary"
    if model.casing != copy.casing:
        return "casing"
    if model.task and (copy.task is None or model.task.labels != copy.task.labels):
        return "labels"
    modules = model.sentence_modules
    if modules and (copy.sentence_modules is None or modules.contents != copy.sentence_modules.contents):
        return "sentence-transformers modules"
    return None


def _discarded(model: Model, difference: str, advice: str) -> BertsmithError:
    return BertsmithError(
        f"Read back, the export differs from {model.name} in its {difference}, so it was discarded. {advice}"
    )
