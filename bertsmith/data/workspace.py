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
from bertsmith.data.inputs import Inputs
from bertsmith.data.options import CreateDataOptions
from bertsmith.data.publishing import staging_folder
from bertsmith.data.tasks import Job, versions
from bertsmith.errors import BertsmithError
from bertsmith.machine.workers import WorkerError
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def open_job(options: CreateDataOptions, vocabulary: Vocabulary, inputs: Inputs) -> Iterator[Job]:
    """Keeps what an interrupted run of the same job finished, and clears away that of any other."""
    outputs = [files.absolute(output) for output in options.outputs]
    identity = [versions(), options.recipe(), vocabulary.to_dict(), list(map(os.path.normpath, outputs))]
    key = _digest([identity, [(os.path.normpath(path), *(stamp or ())) for path, stamp in inputs.stamps]])
    job = Job(options, _scratch_root(options, outputs[0]) / key)
    folders = [str(job.scratch), *(staging_folder(job, output) for output in outputs)]

    with contextlib.ExitStack() as locks:
        for output in outputs:
            refusal = f"Another job is writing {output}. Wait for it to end, or choose another --output_file."
            # An object store has no locks. One in the scratch folder stops the jobs that share that folder.
            lock = files.hidden_beside(output, "lock")
            if files.is_remote(output):
                lock = f"{_scratch_root(options, output)}.lock"
            locks.enter_context(files.exclusive(lock, refusal=refusal))
        if job.scratch.exists():
            logger.info(f"Continuing from the work in {job.scratch.parent}.")
        for folder in folders:
            _prepare(folder)
        job.save_vocabulary(vocabulary)
        try:
            yield job
        except BaseException as error:
            # Bad input has to change, and then none of this work would be of use.
            is_bad_input = isinstance(error, BertsmithError) and not isinstance(error, WorkerError)
            if is_bad_input or not any(job.scratch.glob("*.receipt")):
                _remove(folders)
            else:
                logger.info(f"The same command will continue from the work in {job.scratch.parent}.")
            raise
        _remove(folders)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _scratch_root(options: CreateDataOptions, output: str) -> Path:
    if not options.scratch_dir and not files.is_remote(output):
        return Path(files.hidden_beside(output, "scratch"))
    folder = options.scratch_dir or tempfile.gettempdir()
    if files.is_remote(folder):
        raise BertsmithError(f"--scratch_dir={folder} is not a mounted folder. Give a local or shared one.")
    return Path(files.absolute(folder), f".bertsmith-{_digest(os.path.normpath(output))}.scratch")


def _prepare(folder: str) -> None:
    root, key = os.path.split(folder)
    files.make_dirs(folder)
    stale = [os.path.join(root, name) for name in files.list_dir(root) if name != key]
    stale += [os.path.join(folder, name) for name in files.list_dir(folder) if name.endswith(".partial")]
    for path in stale:
        files.remove(path)


def _remove(folders: list[str]) -> None:
    for folder in folders:
        files.remove(os.path.dirname(folder))
