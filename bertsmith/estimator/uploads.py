"""Carries a run's files to its bucket in the background, so that no step waits for the network.

They arrive in the order in which they were written. So after a kill at any moment, the bucket holds what a
local folder would have held a little earlier.
"""

import contextlib
import functools
import logging
import os
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from bertsmith import files
from bertsmith.formats import checkpoint

logger = logging.getLogger(__name__)

Work = Callable[[], None]


class Uploads:
    """The local disk holds the logs, one checkpoint and one copy of the best weights at most."""

    def __init__(self, folder: str, staging: str) -> None:
        self.log_folder = os.path.join(staging, "logs")  # It mirrors `folder`, since a bucket cannot append.
        self._folder = folder.rstrip("/")
        self._staging = staging
        self._waiting: queue.Queue[tuple[Work, threading.Event] | None] = queue.Queue()
        self._failure: Exception | None = None
        self._sent_sizes: dict[str, int] = {}
        self._has_arrived: dict[str, threading.Event] = {}  # By folder, for its last checkpoint.
        self._has_warned = False
        files.make_dirs(self.log_folder)
        # It is a daemon, so that a second Ctrl-C ends the process at once.
        threading.Thread(target=self._work, daemon=True).start()

    def send_logs(self) -> None:
        """Uploads the files in `log_folder` that have grown."""
        for path in files.walk(self.log_folder):
            if files.size(path) != self._sent_sizes.get(path):
                content = files.read_bytes(path)
                self._sent_sizes[path] = len(content)
                url = os.path.join(self._folder, os.path.relpath(path, self.log_folder))
                self._add(functools.partial(files.write_bytes, url, content))

    def send_checkpoint(self, prefix: str, values: Mapping[str, Any], afterwards: Work) -> None:
        """Saves a checkpoint on the local disk, and returns while it is uploaded."""
        folder, name = os.path.split(prefix)
        if folder in self._has_arrived and not self._has_arrived[folder].is_set():
            if not self._has_warned:
                logger.warning(f"Training waits for an earlier upload to {folder}. Saving less often helps.")
                self._has_warned = True
            self._has_arrived[folder].wait()
        self.check()
        local_prefix = os.path.join(self._staging, "checkpoints" + folder.removeprefix(self._folder), name)
        checkpoint.write(local_prefix, values)

        def upload() -> None:
            checkpoint.upload(local_prefix, prefix)
            checkpoint.remove(local_prefix)
            afterwards()

        self._has_arrived[folder] = self._add(upload)

    def check(self) -> None:
        """Raises the failure of an upload. Nothing after that one has been sent."""
        if self._failure:
            raise self._failure

    def wait(self) -> None:
        self._add(lambda: None).wait()
        self.check()

    def close(self) -> None:
        self._waiting.put(None)

    def _add(self, work: Work) -> threading.Event:
        is_done = threading.Event()
        self._waiting.put((work, is_done))
        return is_done

    def _work(self) -> None:
        for work, is_done in iter(self._waiting.get, None):
            try:
                if not self._failure:
                    work()
            except Exception as error:  # The training thread raises it.
                self._failure = error
            is_done.set()


@contextlib.contextmanager
def uploading_to(folder: str) -> Iterator[Uploads]:
    """Yields the uploads to a run's folder, and waits for them however training ends, but for Ctrl-C."""
    with files.temporary_folder() as staging, contextlib.closing(Uploads(folder, staging)) as uploads:
        try:
            yield uploads
        except Exception:
            uploads.send_logs()
            uploads.wait()
            raise
        uploads.send_logs()
        uploads.wait()
