"""May a command write here? Nothing that a user wrote, edited or gave as an input is replaced.

A file that the user names as an output may be replaced, unless it is an input or part of a model. A file
whose name a command chooses may be replaced only if that command wrote it, and it has not changed since.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable

from bertsmith import files
from bertsmith.errors import BertsmithError, import_extra, listing

_RECEIPTS = "written_sha256"
# A folder holds a model once it has one of these.
MODEL_FILE = re.compile(
    r".*\.ckpt.*\.index|saved_model\.pb(txt)?|.*\.(safetensors|ckpt|keras|onnx|gguf|tflite)"
    r"|.*(model|weights).*\.(bin|h5|msgpack|pth?|index\.json)"
)
_WEIGHTS_FILE = re.compile(rf"{MODEL_FILE.pattern}|.*\.data-\d+-of-\d+")  # A checkpoint may have any name.
_DESCRIBING_FILE = re.compile(
    r"vocab\.txt|(bert_|tokenizer_|sentence_bert_)?config\.json|checkpoint|metrics\.jsonl|README\.md"
    r"|(bertsmith|tokenizer|added_tokens|modules|run|starts|outcome|bookmarks(-\d+)?)\.json|eval_results\.txt"
)


def check_files(outputs: Iterable[tuple[str, str]], *, inputs: Iterable[str]) -> None:
    """Refuses each (flag, path) that would replace an input, another output, a model or a non-file."""
    inputs = list(inputs)
    inputs += [
        os.path.join(folder, name) for folder in filter(os.path.isdir, inputs) for name in _describing(folder)
    ]
    taken = dict.fromkeys(map(_identity, inputs), "an input")
    for flag, path in outputs:
        is_device = not files.is_rereadable(path) and files.exists(path)  # In this order, no bucket is asked.
        if path == "-" or path.endswith("/") or is_device or files.is_dir(path):
            raise BertsmithError(f"{flag}: {path} is not a file. Give the name of a file to write.")
        if (identity := _identity(path)) in taken:
            raise BertsmithError(
                f"{flag}: {path} is also {taken[identity]} and would be lost. Choose another."
            )
        if _belongs_to_model(path):
            raise BertsmithError(f"{flag}: {path} is part of a model and would be lost. Choose another.")
        taken[identity] = f"written for {flag}"


def check_folder(flag: str, folder: str, *, may_hold_run: bool = False) -> None:
    """Refuses to write into a folder that holds a model, since its config or vocabulary would be replaced."""
    entries = _entries(flag, folder)
    if may_hold_run and any(entry.startswith("model.ckpt-") for entry in entries):
        return
    found = _weights_in(folder)
    # A run that was killed before its first checkpoint may have a `best` already, and starts again.
    if not (may_hold_run and "run.json" in entries and "checkpoint" not in entries):
        found += [f"best/{name}" for name in _weights_in(os.path.join(folder, "best"))]
    if found:
        raise BertsmithError(f"{flag}={folder} holds a model ({listing(found, 2)}). Choose another folder.")


def sign(folder: str, names: Iterable[str], *, into: str) -> None:
    """Notes what was just written under these names, in a JSON file of that folder."""
    content = files.read_json(os.path.join(folder, into))
    files.write_json(
        os.path.join(folder, into), content | {_RECEIPTS: {n: _digest(folder, n) for n in sorted(names)}}
    )


def receipts(folder: str, name: str) -> dict[str, str]:
    """What `sign` noted in that file, if anything."""
    with contextlib.suppress(FileNotFoundError, LookupError, TypeError, ValueError):
        return dict(files.read_json(os.path.join(folder, name))[_RECEIPTS])
    return {}


def check_own(flag: str, folder: str, names: Iterable[str], written: dict[str, str]) -> None:
    """Refuses to replace any of these files, unless it is as it was `written`."""
    for name in names:
        if files.exists(path := os.path.join(folder, name)) and written.get(name) != _digest(folder, name):
            raise BertsmithError(
                f"{flag}: {path} is yours or has been edited, and would be lost. "
                "Move it, or choose another folder."
            )


def _digest(folder: str, name: str) -> str:
    """A JSON object's does not depend on its layout, nor on the receipts that it holds."""
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        if name.endswith(".json"):
            content = files.read_json(os.path.join(folder, name)) | {_RECEIPTS: None}
            return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    return files.sha256(os.path.join(folder, name))


def check_replaced_folder(
    flag: str, folder: str, *, layouts: Iterable[set[str]], mark: str, inputs: Iterable[str]
) -> None:
    """Refuses to replace all but an earlier export: a model in one of `layouts`, with the file `mark`."""
    entries = set(_entries(flag, folder)) - {".DS_Store"}
    if (path := os.path.realpath(folder)) == os.getcwd() or os.path.ismount(path):
        raise BertsmithError(
            f"{flag}={folder} is the current folder or a mount point, which an export cannot "
            f"replace. Name a folder inside it, such as {os.path.join(folder, 'model')}."
        )
    foreign = min((entries - layout for layout in layouts), key=len)
    if entries and (foreign or mark not in entries or not any(map(MODEL_FILE.fullmatch, entries))):
        raise BertsmithError(
            f"{flag}={folder} holds files that no export wrote "
            f"({listing(sorted(foreign or entries), 3)}). Name a new or empty folder."
        )
    for each in inputs:
        if f"{_resolved(each)}/".startswith(f"{_resolved(folder)}/"):
            raise BertsmithError(f"{flag}={folder} holds {each}, which this command needs. Choose another.")
    written = receipts(folder, mark)
    check_own(flag, folder, written, written)


def one_trainer(folder: str) -> contextlib.AbstractContextManager:
    refusal = f"Another trainer is using {folder}. Wait for it to end, or choose another folder."
    return files.exclusive(os.path.join(folder, ".lock"), refusal=refusal)


def picture_format(flag: str, path: str) -> str:
    """Refuses now what would keep a picture from being drawn later."""
    import_extra("matplotlib", extra="plot", purpose="Drawing a picture")
    if (extension := os.path.splitext(path)[1][1:].lower()) not in ("png", "svg", "pdf"):
        raise BertsmithError(f"{flag} is {path}. End it with .png, .svg or .pdf.")
    return extension


def _entries(flag: str, folder: str) -> list[str]:
    if not folder:
        raise BertsmithError(f"{flag} is empty. Name the folder to write.")
    if files.exists(folder) and not files.is_dir(folder):
        raise BertsmithError(f"{flag}={folder} is a file. Name a new or empty folder.")
    return files.list_dir(folder)


def _weights_in(folder: str) -> list[str]:
    return list(filter(_WEIGHTS_FILE.fullmatch, files.list_dir(folder)))


def _describing(folder: str) -> list[str]:
    return list(filter(_DESCRIBING_FILE.fullmatch, files.list_dir(folder)))


def _belongs_to_model(path: str) -> bool:
    folder, name = os.path.split(path)
    is_named_so = _WEIGHTS_FILE.fullmatch(name) or _DESCRIBING_FILE.fullmatch(name)
    return bool(is_named_so and (_weights_in(folder) or files.exists(os.path.join(folder, "run.json"))))


def _resolved(path: str) -> str:
    return path.rstrip("/") if files.is_remote(path) else os.path.realpath(path)


def _identity(path: str) -> object:
    """The same for all paths to one file."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return _resolved(path)
