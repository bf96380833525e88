"""The locks, the scratch folder and the staging folders of one job, from its start to their removal."""

import contextlib
import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bertsmith import files
from bertsmith.data.inputs import InputFiles
from bertsmith.data.publishing import staging_folder
from bertsmith.data.settings import Settings
from bertsmith.data.tasks import Job, versions
from bertsmith.errors import BertsmithError
from bertsmith.machine.workers import WorkerError
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def open_job(settings: Settings, vocabulary: Vocabulary, input_files: InputFiles) -> Iterator[Job]:
    """Yields the job. It keeps what an interrupted run of the same job finished, and clears away the rest."""
    outputs = [files.absolute(output) for output in settings.outputs]
    identity = {
        "versions": versions(),
        "recipe": settings.recipe(),
        "vocabulary": vocabulary.to_dict(),
        "outputs": [os.path.normpath(output) for output in outputs],
        "inputs": [(os.path.normpath(file.path), file.stamp) for file in input_files.files],
    }
    job = Job(settings, _scratch_root(settings, outputs[0]) / _digest(identity))
    folders = [str(job.scratch), *(staging_folder(job, output) for output in outputs)]

    with contextlib.ExitStack() as locks:
        for output in outputs:
            refusal = f"Another job is writing {output}. Wait for it to end, or choose another --output_file."
            locks.enter_context(files.exclusive(_lock_path(settings, output), refusal=refusal))
        if job.scratch.exists():
            logger.info(f"Continuing from the work in {job.scratch.parent}.")
        for folder in folders:
            _create_without_leftovers(folder)
        job.save_vocabulary(vocabulary)
        try:
            yield job
        except BaseException as error:
            # Bad input has to change, and then none of this work would be of use.
            is_bad_input = isinstance(error, BertsmithError) and not isinstance(error, WorkerError)
            if is_bad_input or not any(job.scratch.glob("*.receipt")):
                _remove_with_parents(folders)
            else:
                logger.info(f"The same command will continue from the work in {job.scratch.parent}.")
            raise
        _remove_with_parents(folders)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _scratch_root(settings: Settings, output: str) -> Path:
    """Returns the hidden folder that holds the scratch folder of any job that writes this output."""
    if not settings.scratch_dir and not files.is_remote(output):
        return Path(files.hidden_beside(output, "scratch"))
    folder = settings.scratch_dir or tempfile.gettempdir()
    if files.is_remote(folder):
        raise BertsmithError(f"--scratch_dir={folder} is not a mounted folder. Give a local or shared one.")
    return Path(files.absolute(folder), f".bertsmith-{_digest(os.path.normpath(output))}.scratch")


def _lock_path(settings: Settings, output: str) -> str:
    if files.is_remote(output):
        # An object store has no locks. One in the scratch folder stops the jobs that share that folder.
        return f"{_scratch_root(settings, output)}.lock"
    return files.hidden_beside(output, "lock")


def _create_without_leftovers(folder: str) -> None:
    """Creates a job's folder, and removes other jobs' folders beside it and unfinished files in it."""
    root, own_name = os.path.split(folder)
    files.make_dirs(folder)
    other_jobs = [os.path.join(root, name) for name in files.list_dir(root) if name != own_name]
    unfinished = [os.path.join(folder, name) for name in files.list_dir(folder) if name.endswith(".partial")]
    for path in other_jobs + unfinished:
        files.remove(path)


def _remove_with_parents(folders: list[str]) -> None:
    """Removes a job's folders, and the hidden folders that exist only to hold them."""
    for folder in folders:
        files.remove(os.path.dirname(folder))
