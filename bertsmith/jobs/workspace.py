"""The locks, the scratch folder and the staging folders of one job, from its start to their removal."""

import contextlib
import hashlib
import json
import logging
import os
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.jobs.input_files import InputFile, has_pipe
from bertsmith.jobs.tasks import versions
from bertsmith.machine.workers import WorkerError, usable_cpus

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def open_scratch(
    recipe: object, *, inputs: Sequence[InputFile], outputs: Sequence[str], scratch_dir: str | None
) -> Iterator[Path]:
    """Yields a job's scratch folder, with what an interrupted run of the same job has finished.

    Two jobs are the same if their inputs, outputs, software and `recipe` are. The recipe is JSON, and holds
    all else on which the result depends. Other jobs' work for these outputs is cleared away.
    """
    outputs = [files.absolute(output) for output in outputs]
    can_continue = not has_pipe(inputs)  # Nothing says that a pipe will give the same text again.
    identity = {
        "versions": versions(),
        "recipe": recipe if can_continue else uuid.uuid4().hex,
        "outputs": [os.path.normpath(output) for output in outputs],
        "inputs": [(os.path.normpath(file.path), file.stamp) for file in inputs],
    }
    scratch = _scratch_root(scratch_dir, outputs[0]) / _digest(identity)
    folders = [str(scratch), *(staging_folder(scratch, output) for output in outputs)]

    with contextlib.ExitStack() as locks:
        for output in outputs:
            refusal = f"Another job is writing {output}. Wait for it to end, or choose another output."
            locks.enter_context(files.exclusive(files.hidden_beside(output, "lock"), refusal=refusal))
        if scratch.exists():
            logger.info(f"Continuing from the work in {scratch.parent}.")
        for folder in folders:
            _create_without_leftovers(folder)
        try:
            yield scratch
        except BaseException as error:
            # Bad input has to change, and then none of this work would be of use.
            is_bad_input = isinstance(error, BertsmithError) and not isinstance(error, WorkerError)
            if is_bad_input or not can_continue or not any(scratch.glob("*.receipt")):
                _remove_with_parents(folders)
            else:
                logger.info(f"The same command will continue from the work in {scratch.parent}.")
            raise
        _remove_with_parents(folders)


def staging_folder(scratch: Path, output: str) -> str:
    """Returns where an output's files wait. It is on the same file system, or in the same bucket."""
    return os.path.join(files.hidden_beside(files.absolute(output), "staging"), scratch.name)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _scratch_root(scratch_dir: str | None, output: str) -> Path:
    """Returns the hidden folder that holds the scratch folder of any job that writes this output."""
    if not scratch_dir and not files.is_remote(output):
        return Path(files.hidden_beside(output, "scratch"))
    folder = scratch_dir or tempfile.gettempdir()
    if files.is_remote(folder):
        raise BertsmithError(f"--scratch_dir={folder} is not a mounted folder. Give a local or shared one.")
    return Path(files.absolute(folder), f".bertsmith-{_digest(os.path.normpath(output))}.scratch")


def _create_without_leftovers(folder: str) -> None:
    """Creates a job's folder, and removes other jobs' folders beside it and unfinished files in it."""
    root, own_name = os.path.split(folder)
    files.make_dirs(folder)
    other_jobs = [os.path.join(root, name) for name in files.list_dir(root) if name != own_name]
    unfinished = [os.path.join(folder, name) for name in files.list_dir(folder) if name.endswith(".partial")]
    files.for_each(files.remove, other_jobs + unfinished)


def _remove_with_parents(folders: list[str]) -> None:
    """Removes a job's folders, and the hidden folders that exist only to hold them."""
    # Freeing a large job's files takes seconds, which several threads can share.
    scratch_files = [os.path.join(folders[0], name) for name in files.list_dir(folders[0])]
    with ThreadPoolExecutor(usable_cpus()) as pool:
        list(pool.map(files.remove, scratch_files))
    for folder in folders:
        files.remove(os.path.dirname(folder))
