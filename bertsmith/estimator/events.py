"""TensorBoard's copy of the history: training in the run's folder, evaluation in `eval/`."""

import os
import time

import tensorflow as tf

from bertsmith import files
from bertsmith.formats.checkpoint import tensorflow_write_errors
from bertsmith.formats.history import Entry, metrics_of

v1 = tf.compat.v1
_SUFFIX = ".bertsmith"


def remove_events(folder: str) -> None:
    """Removes our event files. They are written anew from the history, so a resume shows no step twice."""
    for place in (folder, os.path.join(folder, "eval")):
        for name in files.list_dir(place):
            if name.startswith("events.out.tfevents.") and name.endswith(_SUFFIX):
                files.remove(os.path.join(place, name))


class EventWriter:
    """Writes event files in a local folder, beginning with the entries that it is given."""

    def __init__(self, folder: str, entries: list[Entry]) -> None:
        self._folders = {"train": folder, "eval": os.path.join(folder, "eval")}
        self._writers: dict[str, tf.io.TFRecordWriter] = {}
        self.add(*entries)

    def add(self, *entries: Entry) -> None:
        with tensorflow_write_errors(self._folders["train"]):
            for entry in entries:
                values = [v1.Summary.Value(tag=tag, simple_value=x) for tag, x in metrics_of(entry).items()]
                event = v1.Event(wall_time=entry["time"], step=entry["step"], summary={"value": values})
                self._writer(entry["mode"]).write(event.SerializeToString())
            for writer in self._writers.values():
                writer.flush()

    def close(self) -> None:
        with tensorflow_write_errors(self._folders["train"]):
            for writer in self._writers.values():
                writer.close()

    def _writer(self, mode: str) -> tf.io.TFRecordWriter:
        if mode not in self._writers:
            files.make_dirs(self._folders[mode])
            path = os.path.join(self._folders[mode], f"events.out.tfevents.{time.time():.3f}{_SUFFIX}")
            self._writers[mode] = tf.io.TFRecordWriter(path)
            header = v1.Event(wall_time=time.time(), file_version="brain.Event:2")
            self._writers[mode].write(header.SerializeToString())
        return self._writers[mode]
