"""Models by NAME or NAME@REVISION from the Hugging Face Hub, through its own client and cache."""

import functools
import os
import re
from collections.abc import Sequence

from bertsmith import files
from bertsmith.errors import BertsmithError

_FILE_NAME = re.compile(r"\.(txt|json|ckpt(-\d+)?|index|meta|data-.*|safetensors|bin|pb)$")


def is_name(name: str) -> bool:
    """Whether `name`, which is not on disk, is a model's name rather than a mistyped path.

    A path into a folder that exists is never looked up, lest a slip load a stranger's model.
    """
    name = name.partition("@")[0]
    owner, _, model = name.rpartition("/")
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII) or _FILE_NAME.search(model):
        return False
    return not files.exists(owner) if owner else model.startswith("bert-")


def download(
    name: str, wanted: Sequence[str], *, optional: Sequence[str] = (), beside: str | None = None
) -> str:
    """Fetches those of the files that the model has, and returns their folder in the cache.

    `beside` is the folder that an earlier call returned, and keeps this one to the same revision.
    """
    import huggingface_hub

    repository, _, named = name.partition("@")
    revision = os.path.basename(beside) if beside else named or None
    try:
        folder = _fetch(repository, revision, wanted, optional) or beside
    except Exception as error:  # The client lets through the errors of whichever HTTP library it uses.
        if isinstance(error, OSError) and error.filename:
            raise
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, huggingface_hub.errors.RepositoryNotFoundError):
            reason = "the Hugging Face Hub has no such model, or it is private. Check the path or the name"
        else:
            reason = (
                f"it could not be fetched from the Hugging Face Hub ({type(error).__name__}). Check the path "
                "or the name; without a network, download the model elsewhere and give its folder"
            )
        raise BertsmithError(f"There is no file or folder {name}, and {reason}.") from error
    if not folder:
        raise BertsmithError(
            f"{name} on the Hugging Face Hub has no config or vocabulary. Name a BERT model."
        )
    return folder


def _fetch(
    repository: str, revision: str | None, wanted: Sequence[str], optional: Sequence[str]
) -> str | None:
    """File by file, as transformers does: a mirror may be unable to serve a whole snapshot."""
    import huggingface_hub

    names, folder = dict.fromkeys([*wanted, *optional]), None
    try:
        listed = huggingface_hub.list_repo_files(repository, revision=revision)
    except Exception:  # Without a network the cache will do, if it has what is wanted.
        look_up = functools.partial(huggingface_hub.try_to_load_from_cache, repository, revision=revision)
        cached = {name: path for name in names if isinstance(path := look_up(name), str)}
        if not cached or not all(name in cached for name in wanted):
            raise
        name, path = cached.popitem()
        return path.removesuffix(f"/{name}")
    for name in filter(listed.__contains__, names):
        folder = huggingface_hub.hf_hub_download(repository, name, revision=revision).removesuffix(f"/{name}")
        revision = os.path.basename(folder)  # The commit, since a branch may move between two files.
    return folder
