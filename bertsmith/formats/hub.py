"""Models by NAME or NAME@REVISION from the Hugging Face Hub, through its own client and cache."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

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
    from huggingface_hub.utils import tqdm

    class Silent(tqdm):
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **keywords | {"disable": True})

    repository, _, named = name.partition("@")
    revision = os.path.basename(beside) if beside else named or None
    try:
        try:
            folder = huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=[*wanted, *optional], tqdm_class=Silent
            )
        except Exception as error:  # Offline, it refuses a cache that lacks files which we can do without.
            cached = functools.partial(huggingface_hub.try_to_load_from_cache, repository, revision=revision)
            paths = [path for path in map(cached, [*wanted, *optional]) if isinstance(path, str)]
            if not paths or not (huggingface_hub.constants.HF_HUB_OFFLINE or hasattr(error, "snapshot_path")):
                raise
            folder = os.path.dirname(paths[0])
        if not all(os.path.exists(os.path.join(folder, file_name)) for file_name in wanted):
            # Without a network the client returns whatever part it has cached. This call raises instead.
            huggingface_hub.model_info(repository)
        return folder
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
