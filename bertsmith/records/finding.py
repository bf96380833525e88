"""Finds the record files that a name, a folder or a glob means, and the manifest that lists each."""

import os

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.records.manifest import HELD_OUT_SUFFIX, SUFFIX, Manifest, output_of


class ShardFinder:
    """Finds shards, and reads each manifest only once. An output is the NAME of `NAME.manifest.json`."""

    def __init__(self, flag: str) -> None:
        self._flag = flag  # Messages name it as the source of a pattern.
        self._manifests: dict[str, Manifest | None] = {}

    def manifest_of(self, output: str) -> Manifest | None:
        """Returns an output's manifest if it has one, and refuses a set whose shards are being renamed."""
        if output not in self._manifests:
            self._manifests[output] = _load_complete_manifest(output)
        return self._manifests[output]

    def find(self, pattern: str) -> list[str]:
        """Returns the paths of the shards that one entry of a comma list means."""
        manifest = self.manifest_of(pattern.removesuffix(SUFFIX))
        if manifest:
            return [shard.path for shard in manifest.shards if files.exists(shard.path)]
        if files.is_dir(pattern):
            matches = [os.path.join(pattern, name) for name in files.list_dir(pattern)]
        else:
            matches = files.expand(pattern, flag=self._flag)

        shards = []
        for path in matches:
            if path.endswith(SUFFIX):
                self.manifest_of(path.removesuffix(SUFFIX))  # This refuses a set that is being renamed.
                continue
            # Locks and unfinished files are hidden, but some file systems' globs match those too.
            is_hidden = os.path.basename(path).startswith(".")
            # A folder or a glob must not bring the held-out text into training.
            is_left_out = path != pattern and (self._is_held_out(path) or is_hidden)
            if not is_left_out and not files.is_dir(path):
                shards.append(path)
        return shards

    def output_with(self, path: str) -> str:
        """Returns the output whose manifest would list a file."""
        is_users_own_name = path.endswith(HELD_OUT_SUFFIX) and not self._is_held_out(path)
        if is_users_own_name or files.exists(path + SUFFIX):
            return path
        return output_of(path)

    def _is_held_out(self, path: str) -> bool:
        """Returns whether `create-data` set a file aside. A user's own file may also end in .heldout."""
        if not path.endswith(HELD_OUT_SUFFIX) or files.exists(path + SUFFIX):
            return False
        manifest = self.manifest_of(output_of(path))
        return manifest is not None and manifest.held_out is not None


def _load_complete_manifest(output: str) -> Manifest | None:
    if not files.exists(output + SUFFIX):
        return None
    manifest = Manifest.load(output + SUFFIX)
    if not manifest.is_complete:
        raise BertsmithError(
            f"{output}{SUFFIX} says that its shards are being renamed into place, so old and new may be "
            "mixed. Wait for `bertsmith create-data` to end, or run it again if it was stopped."
        )
    return manifest
