"""Models by NAME or NAME@REVISION from the Hugging Face Hub, through its own client and cache."""

import contextlib
import functools
import os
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
        self.folder = ""  # Its folder in the cache is known once a file has been fetched.
        self._name = name
        self._repository, _, revision = name.partition("@")
        self._revision = revision or None
        self._fetched: list[str] = []
        self._is_hub_reachable = True
        self._has_hub_answered = False

    def fetch(self, name: str, *, needed: bool = True) -> bool:
        """Returns whether the model has this file, which is then in `folder`.

        Without the hub, the cache must know of a file that is `needed`, if only that there is none.
        """
        try:
            path = self._download(name, needed)
        except Exception as error:  # The client lets through the errors of whichever HTTP library it uses.
            if isinstance(error, OSError) and error.filename:  # The fault is the local disk's.
                raise
            snapshot.cache_clear()  # A program that tries again then asks the hub again.
            raise BertsmithError(self._explain(error, name)) from error
        if path:
            self._fetched.append(name)
            self.folder = path.removesuffix(f"/{name}")
            self._revision = os.path.basename(self.folder)  # This is the commit, since a branch may move.
        return bool(path)

    def _download(self, name: str, needed: bool) -> str | None:
        """Returns the file's path in the cache. The client retries, and notes the files that are absent."""
        import huggingface_hub
        from huggingface_hub import errors

        if self.folder and self._is_known_to_lack(name):
            return None
        cached = huggingface_hub.try_to_load_from_cache(self._repository, name, revision=self._revision)
        try:
            path = huggingface_hub.hf_hub_download(
                self._repository, name, revision=self._revision, local_files_only=not self._is_hub_reachable
            )
        except errors.RemoteEntryNotFoundError:
            path = None
        except errors.LocalEntryNotFoundError as error:
            status = _status(error.__cause__)
            if self.folder and status == 404:
                self._check_absence_on_mirror(name, error)
                self._has_hub_answered = True
                return None
            self._is_hub_reachable = False  # Each further file would wait for the hub as long again.
            # Only on a machine without a network may an optional file be taken for absent unasked.
            is_outage = bool(status) or self._has_hub_answered
            if (needed or is_outage) and not self._is_known_to_lack(name):
                raise
            return None
        self._has_hub_answered |= cached is None
        return path

    def _check_absence_on_mirror(self, name: str, error: Exception) -> None:
        """Raises the error unless the model's list of files shows that there is no such file.

        A mirror's 404 may lack the headers by which the client notes an absence. So the client is made to
        cache that list, and the model then loads without a network too.
        """
        import huggingface_hub

        with huggingface_hub.utils.disable_progress_bars():
            huggingface_hub.snapshot_download(
                self._repository, revision=self._revision, allow_patterns=self._fetched
            )
        if not self._is_known_to_lack(name):
            raise error

    def _is_known_to_lack(self, name: str) -> bool:
        """Returns whether the cache shows that there is no such file."""
        import huggingface_hub

        found = huggingface_hub.try_to_load_from_cache(self._repository, name, revision=self._revision)
        if found is not None:
            return not isinstance(found, str)
        try:  # `snapshot_download` leaves a list of all the model's files.
            listed = huggingface_hub.get_cached_repo_tree(self._repository, revision=self._revision)
        except huggingface_hub.errors.CachedRepoTreeNotFoundError:
            return False
        return all(file.path != name for file in listed)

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
        status = _status(cause)
        reason = f"HTTP {status}" if status else type(cause or error).__name__
        failure = f"could not be fetched from the Hugging Face Hub ({reason})"
        if self.folder:
            return (
                f"{file} of {self._name} is not in the cache and {failure}, and the result may depend on it. "
                "Run the command once with a network, or download the model elsewhere and give its folder."
            )
        if status in (401, 403, 404):
            return (
                f"There is no file or folder {self._name}, and the Hugging Face Hub has no such model, or it "
                "is private. Check the path or the name."
            )
        if status:
            return f"{self._name} {failure}. Try again later. If you meant a folder, check the path."
        return (
            f"There is no file or folder {self._name}, and it {failure}. Check the path or the name; "
            "without a network, download the model elsewhere and give its folder."
        )


def _status(error: BaseException | None) -> int | None:
    """Returns the HTTP status of the reply that an error stands for, if there was a reply."""
    return getattr(getattr(error, "response", None), "status_code", None)


def datasets_on_card(path: str) -> set[str]:
    """Returns the data sets that a model card says its model was trained on."""
    import huggingface_hub

    content = files.read_bytes(path)  # This comes first, so that an outage is not taken for an odd card.
    with contextlib.suppress(Exception):  # A README may hold anything, and YAML has errors of its own.
        card = huggingface_hub.RepoCard(content.decode("utf-8-sig"), ignore_metadata_errors=True)
        named = card.data.to_dict()["datasets"]
        return {named} if isinstance(named, str) else set(named)
    return set()


@functools.cache
def snapshot(name: str) -> Snapshot:
    """Returns a model on the hub. A process keeps to the revision that it first got."""
    return Snapshot(name)
