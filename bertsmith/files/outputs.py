"""Decides whether a command may write somewhere. Nothing that a user wrote, edited or gave is replaced.

A file that the user names as an output may be replaced, unless it is an input or part of a model. A file
whose name a command chooses may be replaced only if that command wrote it, and it has not changed since.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import uuid
from collections.abc import Hashable, Iterable

from bertsmith import files
from bertsmith.errors import BertsmithError, import_extra, listing
from bertsmith.files.remote.stores import store_to_write

# In a bucket, this subfolder holds what a command needs only while it writes.
WORK_FOLDER = ".bertsmith"
_RECEIPTS = "written_sha256"
# A folder holds a model once it has one of these.
MODEL_FILE = re.compile(
    r".*\.ckpt.*\.index|saved_model\.pb(txt)?|.*\.(safetensors|ckpt|keras|onnx|gguf|tflite)"
    r"|.*(model|weights).*\.(bin|h5|msgpack|pth?|index\.json)"
)
_WEIGHTS_FILE = re.compile(rf"{MODEL_FILE.pattern}|.*\.data-\d+-of-\d+")  # A checkpoint may have any name.
# These files belong to a model if they lie beside its weights.
_DESCRIBING_FILE = re.compile(
    r"vocab\.txt|(bert_|tokenizer_|sentence_bert_)?config\.json|checkpoint|metrics\.jsonl|README\.md"
    r"|(bertsmith|tokenizer|added_tokens|modules|run|starts|outcome|bookmarks(-\d+)?)\.json|eval_results\.txt"
)


@files.listing_once()
def check_files(outputs: Iterable[tuple[str, str]], *, inputs: Iterable[str]) -> None:
    """Refuses each (flag, path) that would replace an input, another output, a model or a non-file."""
    outputs = list(outputs)
    for _, path in outputs:
        _check_writable(path.rpartition("/")[0] if path.count("/") > 2 else path)
    uses: dict[Hashable, str] = {}  # By a file's identity, what it is needed as.
    for path in inputs:
        uses[_identity(path)] = "an input"
        if files.is_dir(path) if files.is_remote(path) else os.path.isdir(path):
            for name in _describing_files_in(path):
                uses[_identity(os.path.join(path, name))] = "an input"
    for flag, path in outputs:
        is_device = not files.is_rereadable(path) and files.exists(path)
        # /dev/stdout is a link to whatever the output was sent to, and writing would replace the link.
        is_stream = os.path.islink(path) and os.path.abspath(path).startswith(("/dev/", "/proc/"))
        if path == "-" or path.endswith("/") or is_device or is_stream or files.is_dir(path):
            raise BertsmithError(f"{flag}: {path} is not a file. Give the name of a file to write.")
        identity = _identity(path)
        if identity in uses:
            raise BertsmithError(
                f"{flag}: {path} is also {uses[identity]} and would be lost. Choose another."
            )
        if _belongs_to_model(path):
            raise BertsmithError(f"{flag}: {path} is part of a model and would be lost. Choose another.")
        uses[identity] = f"written for {flag}"


def check_folder(flag: str, folder: str, *, may_hold_run: bool = False) -> None:
    """Refuses to write into a folder that holds a model, since its config or vocabulary would be replaced."""
    entries = _entries(flag, folder)
    if may_hold_run and any(entry.startswith("model.ckpt-") for entry in entries):
        return
    found = _weights_in(folder)
    # A run that was killed before its first checkpoint may have a `best` already, and starts again.
    starts_again = may_hold_run and "run.json" in entries and "checkpoint" not in entries
    if not starts_again:
        found += [f"best/{name}" for name in _weights_in(os.path.join(folder, "best"))]
    if found:
        raise BertsmithError(f"{flag}={folder} holds a model ({listing(found, 2)}). Choose another folder.")


def sign(folder: str, names: Iterable[str], *, into: str) -> None:
    """Notes the digests of the files that were just written, in the JSON file `into` of that folder."""
    path = os.path.join(folder, into)
    content = files.read_json(path)
    digests = {name: _digest(folder, name) for name in sorted(names)}
    files.write_json(path, content | {_RECEIPTS: digests})


def receipts(folder: str, name: str) -> dict[str, str]:
    """Returns the digests that `sign` noted in that file, if there are any."""
    with contextlib.suppress(FileNotFoundError, LookupError, TypeError, ValueError):
        return dict(files.read_json(os.path.join(folder, name))[_RECEIPTS])
    return {}


def check_own(flag: str, folder: str, names: Iterable[str], written: dict[str, str]) -> None:
    """Refuses to replace any of these files, unless it still has the digest that it was `written` with."""
    for name in names:
        path = os.path.join(folder, name)
        if files.exists(path) and written.get(name) != _digest(folder, name):
            raise BertsmithError(
                f"{flag}: {path} is yours or has been edited, and would be lost. "
                "Move it, or choose another folder."
            )


def _digest(folder: str, name: str) -> str:
    """Returns a file's digest. A JSON object's depends neither on its layout nor on the receipts in it."""
    path = os.path.join(folder, name)
    if name.endswith(".json"):
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # It may hold no JSON object.
            content = files.read_json(path) | {_RECEIPTS: None}
            return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    return files.sha256(path)


def check_replaced_folder(
    flag: str, folder: str, *, layouts: Iterable[set[str]], mark: str, inputs: Iterable[str]
) -> None:
    """Refuses to replace any folder but an empty one or an earlier export that has not been edited.

    An export has a model, the file `mark`, and only names from one of the `layouts`.
    """
    entries = set(_entries(flag, folder)) - {".DS_Store"}
    real_path = os.path.realpath(folder)
    if real_path == os.getcwd() or os.path.ismount(real_path):
        raise BertsmithError(
            f"{flag}={folder} is the current folder or a mount point, which an export cannot "
            f"replace. Name a folder inside it, such as {os.path.join(folder, 'model')}."
        )
    foreign = min((entries - layout for layout in layouts), key=len)  # This is for the layout that fits best.
    is_export = not foreign and mark in entries and any(map(MODEL_FILE.fullmatch, entries))
    if entries and not is_export:
        raise BertsmithError(
            f"{flag}={folder} holds files that no export wrote "
            f"({listing(sorted(foreign or entries), 3)}). Name a new or empty folder."
        )
    for path in inputs:
        if f"{_resolved(path)}/".startswith(f"{_resolved(folder)}/"):
            raise BertsmithError(f"{flag}={folder} holds {path}, which this command needs. Choose another.")
    written = receipts(folder, mark)
    check_own(flag, folder, names=written.keys(), written=written)


def one_trainer(folder: str) -> contextlib.AbstractContextManager:
    """Returns a lock that keeps a second trainer out of a run's folder."""
    refusal = f"Another trainer is using {folder}. Wait for it to end, or choose another folder."
    return files.exclusive(os.path.join(folder, ".lock"), refusal=refusal)


def picture_format(flag: str, path: str) -> str:
    """Returns the format that a picture's name asks for, and refuses now what would fail later."""
    import_extra("matplotlib", extra="plot", purpose="Drawing a picture")
    extension = os.path.splitext(path)[1].removeprefix(".").lower()
    if extension not in ("png", "svg", "pdf"):
        raise BertsmithError(f"{flag} is {path}. End it with .png, .svg or .pdf.")
    return extension


def _entries(flag: str, folder: str) -> list[str]:
    """Returns the names in a folder that is to be written, and refuses a path that cannot be one."""
    if not folder:
        raise BertsmithError(f"{flag} is empty. Name the folder to write.")
    _check_writable(folder)
    if files.exists(folder) and not files.is_dir(folder):
        raise BertsmithError(f"{flag}={folder} is a file. Name a new or empty folder.")
    return [name for name in files.list_dir(folder) if name != WORK_FOLDER]


@functools.cache
def _check_writable(folder: str) -> None:
    """Writes and removes an object, so that a bucket or credentials that will not do show before any work."""
    if files.is_remote(folder):
        probe = os.path.join(folder, WORK_FOLDER, f"probe-{uuid.uuid4().hex}")
        store = store_to_write(folder)
        try:
            store.write(probe, b"")
            store.delete(probe)
        except OSError as error:
            error.filename = folder
            raise


def _weights_in(folder: str) -> list[str]:
    return [name for name in files.list_dir(folder) if _WEIGHTS_FILE.fullmatch(name)]


def _describing_files_in(folder: str) -> list[str]:
    return [name for name in files.list_dir(folder) if _DESCRIBING_FILE.fullmatch(name)]


def _belongs_to_model(path: str) -> bool:
    """Returns whether a path has the name of a model's file, and lies in the folder of a model or a run."""
    folder, name = os.path.split(path)
    if not _WEIGHTS_FILE.fullmatch(name) and not _DESCRIBING_FILE.fullmatch(name):
        return False
    return bool(_weights_in(folder)) or files.exists(os.path.join(folder, "run.json"))


def _resolved(path: str) -> str:
    return path.rstrip("/") if files.is_remote(path) else os.path.realpath(path)


def _identity(path: str) -> Hashable:
    """Returns a key that is the same for all paths to one file."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return _resolved(path)
