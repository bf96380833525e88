"""What earlier starts of a run have left in its folder, and the file `run.json` that holds its plan."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from bertsmith import files
from bertsmith.formats import checkpoint, provenance, upgrades
from bertsmith.formats.assets import Assets
from bertsmith.formats.checkpoint import BEST_FOLDER
from bertsmith.runs.plan import Origin, Plan, SettingsT

T = TypeVar("T")

PLAN_FILE = "run.json"
_FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredRun(Generic[SettingsT]):
    """A run as its folder holds it. The defaults describe a folder in which no run has saved a checkpoint."""

    step: int = 0  # This is the step of the newest checkpoint.
    best_step: int = 0  # This is the step of the checkpoint in best/.
    model: Assets = dataclasses.field(default_factory=lambda: Assets(None, None, None))
    # A run that google-research/bert or a user's own Estimator began has a step, but no plan.
    plan: Plan[SettingsT] | None = None
    has_lost_its_plan: bool = False
    flags: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Earlier starts were given these.

    @property
    def origin(self) -> Origin:
        return self.plan.origin if self.plan else Origin()


def read_run(folder: str, settings_class: type[SettingsT]) -> StoredRun[SettingsT]:
    step = checkpoint.last_step(folder)
    if not step:
        return StoredRun()
    model = Assets.load(folder)
    starts = provenance.read_starts(folder)
    plan = read_plan(folder, settings_class)
    if not plan and starts:
        with contextlib.suppress(KeyError, TypeError, ValueError):
            plan = _parse_plan(starts[-1]["plan"], settings_class)  # Each start keeps a copy.
    had_a_plan = bool(starts or model.facts) or files.exists(os.path.join(folder, PLAN_FILE))
    return StoredRun(
        step=step,
        best_step=checkpoint.last_step(os.path.join(folder, BEST_FOLDER)),
        model=model,
        plan=plan,
        has_lost_its_plan=had_a_plan and not plan,
        flags=starts[-1]["flags"] if starts else {},
    )


def read_plan(folder: str, settings_class: type[SettingsT]) -> Plan[SettingsT] | None:
    """Returns the plan in `run.json`, or None if that file is absent or damaged."""
    return _read_plan_file(folder, lambda values: _parse_plan(values, settings_class))


def read_settings(folder: str) -> dict[str, Any]:
    """Returns the values in `run.json` unchecked, for reports. They are empty if it is absent or damaged."""
    return _read_plan_file(folder, dict) or {}


def write_plan(folder: str, plan: Plan) -> None:
    content = {"format_version": _FORMAT_VERSION, "settings": plan.to_dict()}
    files.write_json(os.path.join(folder, PLAN_FILE), content)


def _parse_plan(values: Mapping[str, Any], settings_class: type[SettingsT]) -> Plan[SettingsT]:
    return Plan.from_dict(upgrades.plan({**values}), settings_class)


def _read_plan_file(folder: str, convert: Callable[[dict[str, Any]], T]) -> T | None:
    def parse(content: dict[str, Any]) -> T:
        values = {name: value for name, value in {**content["settings"]}.items() if name.isidentifier()}
        if content["format_version"] == 1:
            values = upgrades.plan_from_version_1(values, folder)
        return convert(values)

    return files.read_dispensable_json(
        os.path.join(folder, PLAN_FILE),
        parse,
        newest_version=_FORMAT_VERSION,
        holds="the settings that the run had",
    )
