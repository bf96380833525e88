"""Finds out which weights a command means to start from, so that they can be compared with the run's."""

import contextlib
import os
import re

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint, hub
from bertsmith.formats.sources import Source, open_model
from bertsmith.progress import quietly
from bertsmith.runs.decision import has_ended
from bertsmith.runs.options import absolute_name
from bertsmith.runs.plan import RANDOM_WEIGHTS, Origin
from bertsmith.runs.stored import StoredRun


def find_origin(init_checkpoint: str | None, start: Source | None, folder: str, stored: StoredRun) -> Origin:
    """Returns the origin for a new plan. `start` is the opened model, which only a new run has."""
    if stored.step:
        is_finished = stored.plan is not None and has_ended(stored, stored.plan.schedule)
        return origin_of_resumed_run(init_checkpoint, folder, stored.origin, is_finished=is_finished)
    if init_checkpoint and start:
        return Origin(init_checkpoint=absolute_name(init_checkpoint), first_weights=start.digest)
    return Origin(first_weights=RANDOM_WEIGHTS)


def origin_of_resumed_run(
    init_checkpoint: str | None, folder: str, stored: Origin, *, is_finished: bool
) -> Origin:
    """Returns the stored origin, unless `init_checkpoint` names other weights than the run began from.

    Weights are compared by their digests. These count as the run's own start without that:

    - the run's own folder, or a checkpoint in it;
    - any model, if the run did not record where it began;
    - the same name on the hub;
    - the same path, while the run is unfinished;
    - a path that can no longer be read, if the stored path ends with it.
    """
    if not init_checkpoint or step_named_in(folder, init_checkpoint) is not None:
        return stored
    if not (stored.init_checkpoint or stored.first_weights):
        return stored  # Nothing is known of where the run began.

    name = absolute_name(init_checkpoint)
    has_same_name = name == stored.init_checkpoint
    # An unfinished run must be able to go on even if its start has been trained further or updated since.
    if has_same_name and (hub.is_name(name) or not is_finished):
        return stored

    digest = _digest_if_readable(init_checkpoint) if stored.first_weights else None
    if digest:
        is_same = digest == stored.first_weights
    else:  # Only the names can be compared, and the whole project may have been moved.
        stored_path = files.as_path(stored.init_checkpoint or "")
        is_same = has_same_name or f"/{stored_path}".endswith(f"/{init_checkpoint}")
    return stored if is_same else Origin(init_checkpoint=name, first_weights=digest)


def step_named_in(folder: str, init_checkpoint: str) -> int | None:
    """Returns the step, if `init_checkpoint` is a checkpoint of the run in `folder` or that folder itself.

    People who know google-research/bert continue a run in this way. The folder stands for its newest step.
    """
    prefix = None if files.is_dir(init_checkpoint) else re.search(r"model\.ckpt-(\d+)[^/]*$", init_checkpoint)
    named_folder = os.path.dirname(init_checkpoint) if prefix else init_checkpoint
    if os.path.realpath(named_folder) != os.path.realpath(folder):
        return None
    return int(prefix[1]) if prefix else checkpoint.last_step(folder)


def _digest_if_readable(name: str) -> str | None:
    """Returns a model's digest, or None if it is gone.

    A run needs its start only until its first checkpoint.
    """
    with contextlib.suppress(BertsmithError), quietly("formats"):
        return open_model(name).digest
    return None
