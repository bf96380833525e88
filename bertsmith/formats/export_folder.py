"""An export's folder: whether it may be replaced, and how a new one takes its place all at once."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from bertsmith import files
from bertsmith.files import outputs
from bertsmith.formats import assets, huggingface_reader, tokenizer_files, upgrades
from bertsmith.formats.model_card import MODEL_CARD_FILE
from bertsmith.formats.saved_model_reader import SAVED_MODEL_FILE

CHECKPOINT_NAME = "bert_model.ckpt"

_IN_EVERY_FORMAT = {tokenizer_files.VOCAB_FILE, assets.NOTES_FILE}
_CHECKPOINT_ENTRIES = {
    *_IN_EVERY_FORMAT,
    assets.CONFIG_FILE,
    f"{CHECKPOINT_NAME}.index",
    f"{CHECKPOINT_NAME}.data-00000-of-00001",
}
_SAVED_MODEL_ENTRIES = {
    *_IN_EVERY_FORMAT,
    assets.CONFIG_FILE,
    SAVED_MODEL_FILE,
    "fingerprint.pb",
    "variables",
    "assets",
}
_HUGGINGFACE_ENTRIES = {
    *_IN_EVERY_FORMAT,
    huggingface_reader.CONFIG_FILE,
    huggingface_reader.WEIGHTS_FILE,
    tokenizer_files.TOKENIZER_FILE,
    tokenizer_files.SETTINGS_FILE,
    MODEL_CARD_FILE,
}


def check_export_dir(folder: str, inputs: Iterable[str] = ()) -> None:
    """Refuses a folder that holds one of the `inputs`, or anything but an unchanged export."""
    signed = outputs.receipts(folder, assets.NOTES_FILE) if files.is_dir(folder) else {}
    signed_entries = {name.partition("/")[0] for name in signed}
    layouts = [
        entries | signed_entries
        for entries in (_CHECKPOINT_ENTRIES, _SAVED_MODEL_ENTRIES, _HUGGINGFACE_ENTRIES)
    ]
    outputs.check_replaced_folder(
        "--export_dir", folder, layouts=layouts, mark=assets.NOTES_FILE, inputs=inputs
    )

    # Other tools add to the subfolders of ONNX files and of modules, so each file there needs a receipt.
    users_files = []
    for subfolder in sorted({name.partition("/")[0] for name in signed if "/" in name}):
        for path in files.walk(os.path.join(folder, subfolder)):
            name = path.removeprefix(os.path.join(folder, ""))
            if name not in signed and not name.endswith(".DS_Store"):
                users_files.append(name)
    users_files += upgrades.edited_without_receipts(folder)
    outputs.check_own("--export_dir", folder, users_files, {})


def write_receipts(folder: str, *, with_subfolders: bool) -> None:
    """Notes the digests of the files that a user might edit, so that no later export destroys an edit."""
    names = []
    for path in files.walk(folder):
        name = path.removeprefix(f"{folder}/")
        if name.endswith((".json", ".txt", ".md")) or (with_subfolders and "/" in name):
            names.append(name)
    outputs.sign(folder, names, into=assets.NOTES_FILE)


def full_path(folder: str) -> str:
    """Returns the folder's path without links, so that an export replaces what a link points to."""
    return folder.rstrip("/") if files.is_remote(folder) else os.path.realpath(folder)


@contextlib.contextmanager
def replacing(target: str) -> Iterator[str]:
    """Yields a scratch folder that takes the place of `target` if all goes well."""
    partial = files.hidden_beside(target, "partial")
    replaced = files.hidden_beside(target, "replaced")
    lock = files.hidden_beside(target, "lock")
    with files.exclusive(lock, refusal=f"Another process is exporting to {target}. Wait until it ends."):
        files.remove(partial)  # An export that was killed may have left one.
        files.make_dirs(partial)
        try:
            yield partial
            for path in files.walk(partial):
                files.sync(path)
            check_export_dir(target)  # Somebody may have put files there in the meantime.
            if files.exists(target):
                files.remove(replaced)
                _move(target, replaced)
            _move(partial, target)
            files.remove(replaced)
        except OSError as error:
            if error.filename:  # The user knows the folder only by its final name.
                error.filename = str(error.filename).replace(partial, target)
            raise
        finally:
            files.remove(partial)
            if files.exists(replaced) and not files.exists(target):
                _move(replaced, target)


def _move(folder: str, target: str) -> None:
    if not files.is_remote(folder):
        files.rename(folder, target)
        return
    # An object store cannot rename a folder at once, so the file that makes it a model goes last.
    for path in sorted(files.walk(folder), key=_is_model_file):
        moved = target + path.removeprefix(folder)
        files.make_dirs(os.path.dirname(moved))
        files.rename(path, moved)
    files.remove(folder)


def _is_model_file(path: str) -> bool:
    return outputs.MODEL_FILE.fullmatch(os.path.basename(path)) is not None
