"""The output directory of a run: acquiring it, checking which files the run may replace, and committing new ones.

A caller acquires the directory, reserves its file names, writes to `staging` and then calls `commit_files`. Locking and
rollback are in `transaction` for a local directory, and in `remote_transaction` for an object store.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from splitkit.errors import OutputConflictError
from splitkit.output.huggingface import HUGGINGFACE_CONFIG, has_foreign_config
from splitkit.output.remote_transaction import RemoteLock, RemoteTransaction, build_not_empty_error
from splitkit.output.transaction import (
    SIDECAR_NAMES,
    commit_staged_files,
    create_staging_directory,
    lock_local_directory,
)
from splitkit.results.manifest import (
    INDEX_FILE_NAMES,
    LEAK_INDEX_FILE_NAME,
    MANIFEST_FILE_NAME,
    OUTPUT_NAME_PATTERN,
    read_listed_files,
)
from splitkit.storage.location import Location

_FORCE_HINT = t"Pass --force to replace it, or set --out to another directory."


@dataclass(frozen=True)
class OutputDirectory:
    """A directory that `acquire_output_directory` has acquired for one set of output files."""

    location: Location
    staging: Location
    """Where files are written before the commit. An object store cannot rename, so there it equals `location`."""
    index_name: str
    """The name of the file that lists the others, such as the manifest. It is committed last."""
    force: bool
    siblings: Sequence[OutputDirectory]
    """The earlier acquisitions of the same location by this run."""
    remote_lock: RemoteLock | None = None
    """The lock of a directory in an object store, which `siblings` share."""
    reserved_names: set[str] = field(default_factory=set)
    """The names of the files, and of the directories of shards, that may be written."""

    def reserve_output_names(
        self, split_names: Sequence[str], suffix: str, inputs: Sequence[Location], *, shards: bool
    ) -> None:
        """Reserve a file name that ends in `suffix` for each split, or a directory name if `shards`.

        Raises:
            OutputConflictError: A sibling has reserved one of the names, or the commit would be unsafe.
        """
        names = {split_name if shards else split_name + suffix for split_name in split_names}
        for sibling in self.siblings:
            if shared_names := names & sibling.reserved_names:
                label = (self.location / min(shared_names)).label
                raise OutputConflictError(
                    t"--out and --clean would both write {label}.", "Set them to different directories.", value=label
                )
        self.reserved_names.update(names)
        if self.location.is_local:
            self._reject_unsafe_overwrite(split_names, suffix, inputs, shards)
            self._reject_foreign_config()

    def _reject_unsafe_overwrite(
        self, split_names: Sequence[str], suffix: str, inputs: Sequence[Location], shards: bool
    ) -> None:
        """Raise if the commit would replace an input, mix with unlisted files, or replace output without `force`."""
        root, label = Path(self.location.path), self.location.label
        listed_names = read_listed_files(self.location / self.index_name)
        new_names = [split_name + suffix for split_name in split_names]
        candidate_names = [*(listed_names or ()), *new_names]
        existing_names = {*_list_output_like_files(root), *(name for name in candidate_names if (root / name).exists())}
        replaced_names = sorted(
            name
            for name in existing_names
            if name in (listed_names or ()) or (not shards and name.removesuffix(suffix) in split_names)
        )

        input_paths = {location.canonical_path for location in inputs} if replaced_names else set()
        for name in replaced_names:
            if os.path.realpath(root / name) in input_paths:
                raise OutputConflictError(
                    f"{(self.location / name).label} is both input and output.",
                    t"Set --out to another directory.",
                    value=label,
                )

        # An unlisted file may be the user's, so it is never deleted. But it must not be mistaken for new output.
        for name in sorted(existing_names.difference(replaced_names)):
            expected_index_name = LEAK_INDEX_FILE_NAME if name.startswith("leaks") else MANIFEST_FILE_NAME
            may_be_previous_output = listed_names is None and expected_index_name == self.index_name
            split_name = name.partition("/")[0].partition(".")[0]
            if name.endswith(suffix) and (may_be_previous_output or split_name in split_names):
                raise OutputConflictError(
                    f"{label} contains {name}, which no manifest lists, and which would be read as part of the new "
                    "output.",
                    t"Move that file, or set --out to another directory.",
                    value=label,
                )

        has_damaged_index = listed_names is None and (root / self.index_name).exists()
        if (replaced_names or has_damaged_index) and not self.force:
            name = replaced_names[0] if replaced_names else self.index_name
            raise OutputConflictError(f"{label} already holds {name}.", _FORCE_HINT, value=label)

    def _reject_foreign_config(self) -> None:
        """Raise if a split would replace a user's Hugging Face config without `force`."""
        config = self.location / HUGGINGFACE_CONFIG
        with config.translate_read_errors():
            if (
                self.index_name == MANIFEST_FILE_NAME
                and has_foreign_config(Path(self.location.path))
                and not self.force
            ):
                raise OutputConflictError(
                    f"{config.label} was not written by splitkit.", _FORCE_HINT, value=self.location.label
                )

    def is_output_file(self, name: str) -> bool:
        """Test whether this run may write the file with the relative path `name`, other than the index."""
        return name.partition("/")[0] in self.reserved_names or name in SIDECAR_NAMES

    def lock_for_writing(self) -> None:
        """Lock a remote directory. Call this just before writing, so that a run killed earlier leaks no lock."""
        lock = self.remote_lock
        if lock is None or lock.is_writable:
            return
        lock.acquire()
        # Another run may have committed, and released the lock, since this one found the directory empty.
        if any(name in INDEX_FILE_NAMES or self.is_output_file(name) for name in self.location.list_files()):
            raise build_not_empty_error(self.location)
        lock.is_writable = True

    def commit_files(self, index_content: bytes, sidecars: Mapping[str, bytes] = frozendict()) -> None:
        """Write the `sidecars`, by their names in SIDECAR_NAMES, and then commit all files with the index last."""
        self.lock_for_writing()
        with self.location.translate_write_errors():
            for name, content in (*sidecars.items(), (self.index_name, index_content)):
                with (self.staging / name).create_file() as stream:
                    stream.write(content)
            if self.location.is_local:
                commit_staged_files(Path(self.staging.path))


@contextmanager
def acquire_output_directory(
    location: Location, index_name: str, force: bool, siblings: Sequence[OutputDirectory] = ()
) -> Iterator[OutputDirectory]:
    """Acquire `location` for this run alone. On exit, files that were not committed are deleted.

    Args:
        location: The directory, which need not exist.
        index_name: The name of the file that will list the output files.
        force: Whether the previous output in a local directory may be replaced.
        siblings: The directories that this run has already acquired, and will release after this one. If one has the
            same location, as `check` allows for `out` and `clean`, its lock is shared.
    """
    siblings = [sibling for sibling in siblings if sibling.location.canonical_path == location.canonical_path]
    if location.is_local:
        local_lock = nullcontext() if siblings else lock_local_directory(location)
        with local_lock, create_staging_directory(location) as staging:
            yield OutputDirectory(location, staging, index_name, force, siblings)
    else:
        remote_lock = next((sibling.remote_lock for sibling in siblings), None) or RemoteLock(location)
        directory = OutputDirectory(location, location, index_name, force, siblings, remote_lock)
        with RemoteTransaction(location, index_name, directory.is_output_file, remote_lock, releases_lock=not siblings):
            yield directory


def _list_output_like_files(root: Path) -> list[str]:
    """List the files in `root` that are named like splitkit's output, whichever program wrote them."""
    names = (path.relative_to(root).as_posix() for pattern in ("*", "*/part-*") for path in root.glob(pattern))
    return [name for name in names if OUTPUT_NAME_PATTERN.fullmatch(name)]
