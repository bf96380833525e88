"""Models by NAME or NAME@REVISION from the Hugging Face Hub, through its own client and cache."""

import contextlib
import functools
import os
import pathlib
import re

from bertsmith import files
from bertsmith.errors import BertsmithError

_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_FILE_NAME = re.compile(r"\.(txt|json|ckpt(-\d+)?|index|meta|data-.*|safetensors|bin|pb)$")


def is_name(name: str) -> bool:
    """Returns whether `name`, which is not on disk, is a model's name rather than a mistyped path."""
    repository, _, _ = name.partition("@")
    owner, _, model = repository.rpartition("/")
    if not _REPOSITORY.fullmatch(repository) or _FILE_NAME.search(model):
        return False
    if not owner:  # Of the models without an owner, only Google's first ones are looked up.
        return model.startswith("bert-")
    # A path into a folder that exists is never looked up, lest a slip load a stranger's model.
    return not files.exists(owner)


class Snapshot:
    """One revision of a model. It is fetched file by file, since a mirror may be unable to serve it whole."""

    def __init__(self, name: str) -> None:
        import huggingface_hub.constants

        self.folder = ""  # Its folder in the cache is known once a file has been fetched.
        self._name = name
        self._repository, _, revision = name.partition("@")
        self._revision = revision or None
        self._files_on_hub: set[str] = set()
        self._absent: set[str] = set()  # The hub lacks these files, and the cache does not know that yet.
        self._hub_error: Exception | None = None
        try:
            timeout = huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT
            info = huggingface_hub.model_info(self._repository, revision=self._revision, timeout=timeout)
            self._files_on_hub = {file.rfilename for file in info.siblings or ()}
        except Exception as error:  # The client lets through the errors of whichever HTTP library it uses.
            # Its traceback would keep our callers' frames alive, and with them a model's weights.
            error.__traceback__ = None
            error.__context__ = None
            error.__cause__ = None
            self._hub_error = error

    def fetch(self, name: str, *, needed: bool = True) -> bool:
        """Returns whether the model has this file, which is then in `folder`.

        Without the hub, the cache must know of a file that is `needed`, if only that there is none.
        """
        try:
            path = self._from_cache(name, needed) if self._hub_error else self._download(name)
        except Exception as error:
            if isinstance(error, OSError) and error.filename:  # The fault is the local disk's.
                raise
            snapshot.cache_clear()  # A program that tries again then asks the hub again.
            raise BertsmithError(self._explain(error, name)) from error
        if path:
            self.folder = path.removesuffix(f"/{name}")
            self._revision = os.path.basename(self.folder)  # This is the commit, since a branch may move.
        self._mark_absent()
        return bool(path)

    def _download(self, name: str) -> str | None:
        import huggingface_hub

        if name not in self._files_on_hub:
            self._absent.add(name)
            return None
        return huggingface_hub.hf_hub_download(self._repository, name, revision=self._revision)

    def _from_cache(self, name: str, needed: bool) -> str | None:
        import huggingface_hub

        found = huggingface_hub.try_to_load_from_cache(self._repository, name, revision=self._revision)
        if found is None and needed and self._hub_error:
            raise self._hub_error
        return found if isinstance(found, str) else None

    def _mark_absent(self) -> None:
        """Notes in the cache which files the model lacks, so that it loads without a network too.

        The client does the same after asking for a file in vain, but that would take a request for each.
        """
        while self.folder and self._absent:
            folder = pathlib.Path(self.folder)
            mark = folder.parents[1] / ".no_exist" / folder.name / self._absent.pop()
            with contextlib.suppress(OSError):  # A shared cache may be read-only.
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()

    def _explain(self, error: Exception, file: str) -> str:
        """Returns the message for a failure to fetch a file, with its likely cause and the fix."""
        from huggingface_hub import errors

        repository, _, revision = self._name.partition("@")
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
        if isinstance(cause, errors.GatedRepoError):
            return (
                f"{repository} is a gated model. Accept its terms on its page of the Hugging Face Hub, "
                "and run `hf auth login` or set HF_TOKEN."
            )
        if isinstance(cause, errors.RevisionNotFoundError):
            return f"{repository} has no revision {revision or 'main'}. Give a branch, tag or commit after @."
        response = getattr(cause, "response", None)
        status = getattr(response, "status_code", None)
        failure = f"could not be fetched from the Hugging Face Hub ({type(error).__name__})"
        if self.folder:
            return (
                f"{file} of {self._name} is not in the cache and {failure}, and the result may depend on it. "
                "Run the command once with a network, or download the model elsewhere and give its folder."
            )
        if status in (401, 403, 404):
            reason = "the Hugging Face Hub has no such model, or it is private. Check the path or the name"
        else:
            reason = (
                f"it {failure}. Check the path or the name; "
                "without a network, download the model elsewhere and give its folder"
            )
        return f"There is no file or folder {self._name}, and {reason}."


def datasets_on_card(path: str) -> set[str]:
    """Returns the data sets that a model card says its model was trained on."""
    import huggingface_hub

    with contextlib.suppress(Exception):  # A README may hold anything, and YAML has errors of its own.
        card = huggingface_hub.RepoCard(files.read_text(path), ignore_metadata_errors=True)
        named = card.data.to_dict()["datasets"]
        return {named} if isinstance(named, str) else set(named)
    return set()


@functools.cache
def snapshot(name: str) -> Snapshot:
    """Returns a model on the hub. A process asks about it once, and keeps to that revision."""
    return Snapshot(name)
