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
# While one export takes another's place in a bucket, this lists the files of both. After a kill, it shows
# that what is left of them may be replaced.
_SWAP_FILE = "swap.json"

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
    if files.is_remote(folder) and files.exists(_path_in_work_folder(folder, _SWAP_FILE)):
        ours = files.read_json(_path_in_work_folder(folder, _SWAP_FILE))
        outputs.check_own("--export_dir", folder, sorted(set(_names_below(folder)) - set(ours)), {})
        return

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


def replacing(target: str) -> contextlib.AbstractContextManager[str]:
    """Yields a local scratch folder that takes the place of `target` if all goes well."""
    return _replacing_in_bucket(target) if files.is_remote(target) else _replacing_on_disk(target)


def _exclusive(lock: str, target: str) -> contextlib.AbstractContextManager:
    return files.exclusive(lock, refusal=f"Another process is exporting to {target}. Wait until it ends.")


@contextlib.contextmanager
def _replacing_on_disk(target: str) -> Iterator[str]:
    partial = files.hidden_beside(target, "partial")
    replaced = files.hidden_beside(target, "replaced")
    with _exclusive(files.hidden_beside(target, "lock"), target):
        files.remove(partial)  # An export that was killed may have left one.
        files.make_dirs(partial)
        try:
            yield partial
            for path in files.walk(partial):
                files.sync(path)
            check_export_dir(target)  # Somebody may have put files there in the meantime.
            if files.exists(target):
                files.remove(replaced)
                files.rename(target, replaced)
            files.rename(partial, target)
            files.remove(replaced)
        except OSError as error:
            if error.filename:  # The user knows the folder only by its final name.
                error.filename = str(error.filename).replace(partial, target)
            raise
        finally:
            files.remove(partial)
            if files.exists(replaced) and not files.exists(target):
                files.rename(replaced, target)


@contextlib.contextmanager
def _replacing_in_bucket(target: str) -> Iterator[str]:
    """Uploads the whole export under hidden names, and only then touches the old one.

    A bucket cannot swap two folders at once. So the file that makes the folder a model goes first and comes
    last, and in between no program can load it.
    """
    uploaded = _path_in_work_folder(target, "uploaded")
    swap_file = _path_in_work_folder(target, _SWAP_FILE)
    with _exclusive(_path_in_work_folder(target, "lock"), target), files.temporary_folder() as local:
        yield local
        new_names = sorted(_names_below(local), key=_place_in_upload)
        files.remove(uploaded)  # An export that was killed may have left some.
        for name in new_names:
            files.upload(os.path.join(local, name), os.path.join(uploaded, name))

        check_export_dir(target)  # Somebody may have put files there in the meantime.
        old_names = sorted(_names_below(target), key=_place_in_upload, reverse=True)
        files.write_json(swap_file, [*old_names, *new_names])
        for name in old_names:
            files.remove(os.path.join(target, name))
        for name in new_names:
            files.rename(os.path.join(uploaded, name), os.path.join(target, name))
        files.remove(swap_file)


def _path_in_work_folder(folder: str, name: str) -> str:
    return os.path.join(folder, outputs.WORK_FOLDER, name)


def _names_below(folder: str) -> list[str]:
    paths = files.walk(folder) if files.is_dir(folder) else []
    return [path.removeprefix(os.path.join(folder, "")) for path in paths]


def _place_in_upload(name: str) -> tuple[bool, bool]:
    """Sorts the files that hold a model last, and of those the one at the top of the folder."""
    return outputs.MODEL_FILE.fullmatch(os.path.basename(name)) is not None, "/" not in name
