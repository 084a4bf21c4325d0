"""Locking an output directory in an object store, and rolling back the writes of a failed run.

An object store cannot rename, so files are written under their final names, and the directory must start empty. The
output is committed once its index file exists.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from splitkit.errors import OutputConflictError, StorageError
from splitkit.output.transaction import LOCK_FILE_NAME
from splitkit.results.manifest import INDEX_FILE_NAMES
from splitkit.storage.location import Location


class RemoteLock:
    """A lock object that contains a random token. Only the run with that token deletes it, so a killed run leaks it."""

    def __init__(self, directory: Location) -> None:
        self.location = directory / LOCK_FILE_NAME
        self.is_writable = False
        """Whether the directory had no output files once the lock was held, so that any there now are this run's."""
        self._is_requested = False
        self._is_acquired = False
        self._token = uuid.uuid4().hex.encode()

    def acquire(self) -> None:
        """Create the lock object, or raise OutputConflictError if another run has created it."""
        self._is_requested = True
        with self.location.parent.translate_write_errors():
            try:
                self.location.create_exclusively(self._token)
            except FileExistsError:
                # If a response was lost, the retried request conflicts with the object that this run created.
                if not self.is_held():
                    raise self.build_conflict_error() from None
        self._is_acquired = True

    def is_held(self) -> bool:
        """Test for ownership. A request that failed or was interrupted may still have created the object."""
        if self._is_requested and not self._is_acquired and self.location.exists():
            with self.location.translate_read_errors(), self.location.open_file() as stream:
                self._is_acquired = stream.read() == self._token
        return self._is_acquired

    def build_conflict_error(self) -> OutputConflictError:
        directory_label = self.location.parent.label
        return OutputConflictError(
            f"{self.location.label} exists: another run is writing there, or was killed while it did.",
            t"Set --out to a new directory. If no run is active, you can delete everything below {directory_label}.",
            value=directory_label,
        )


@dataclass(frozen=True)
class RemoteTransaction:
    """A context manager that requires `directory` to be empty on entry, and deletes uncommitted output on exit."""

    directory: Location
    index_name: str
    is_output_file: Callable[[str], bool]
    """Tests whether this run may have written the file with this relative path."""
    lock: RemoteLock
    releases_lock: bool
    """False if an enclosing transaction shares `lock`, and releases it later."""

    def __enter__(self) -> None:
        if names := self.directory.list_files():
            is_locked = LOCK_FILE_NAME in names and not any(index_name in names for index_name in INDEX_FILE_NAMES)
            raise self.lock.build_conflict_error() if is_locked else build_not_empty_error(self.directory)

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        notes = self._clean_up_directory(has_failed=error is not None)
        if error is not None:
            for note in notes:
                error.add_note(note)

    def _clean_up_directory(self, *, has_failed: bool) -> list[str]:
        """Delete uncommitted output and release the lock. Returns a note for each kind of thing that remains."""
        notes, undeleted_names = [], []
        try:
            if self.lock.is_writable:  # Otherwise, the files and uploads belong to another run.
                # Even a run that succeeds may have lost a worker in the middle of an upload.
                notes = self._abort_uploads() if self.directory.is_s3 else []
                if has_failed and self.index_name not in (names := self.directory.list_files()):
                    output_names = filter(self.is_output_file, names)
                    undeleted_names = [name for name in output_names if not _try_delete_file(self.directory / name)]
            # While files remain, the lock stays, so that another run cannot add its files to them.
            must_release_lock = self.releases_lock and self.lock.is_held()
            if must_release_lock and (undeleted_names or not _try_delete_file(self.lock.location)):
                undeleted_names.append(LOCK_FILE_NAME)
        except StorageError:
            notes.append(
                f"Cannot list {self.directory.label} to clean it up. Delete any files that this run left there."
            )
        if undeleted_names:
            notes.append(
                f"Cannot delete these files of the unfinished run from {self.directory.label}: "
                f"{_format_names(undeleted_names)}. Delete them before you write there again."
            )
        return notes

    def _abort_uploads(self) -> list[str]:
        """Abort the incomplete S3 uploads of the output files. Returns a note if any may remain."""
        bucket, label = self.directory.store, self.directory.label
        hint = "S3 bills their parts until you abort them, as with `aws s3api abort-multipart-upload`."
        try:
            uploads = bucket.list_uploads(self.directory.path)
        except OSError:
            return [f"Cannot check {label} for incomplete multipart uploads. {hint}"]
        remaining_names = []
        for path, upload_id in uploads:
            if self.is_output_file(name := path.removeprefix(f"{self.directory.path}/")):
                try:
                    bucket.abort_upload(path, upload_id)
                except OSError:
                    remaining_names.append(name)
        if not remaining_names:
            return []
        return [f"Cannot abort the multipart uploads in {label} of {_format_names(remaining_names)}. {hint}"]


def build_not_empty_error(directory: Location) -> OutputConflictError:
    return OutputConflictError(
        f"{directory.label} is not empty, and an object store cannot replace a split safely.",
        t"Set --out to a new directory.",
        value=directory.label,
    )


def _try_delete_file(location: Location) -> bool:
    try:
        location.delete_file()
    except OSError:
        return False
    return True


def _format_names(names: Sequence[str]) -> str:
    """Join file names, with the shards of a split abbreviated to their directory."""
    return ", ".join(sorted({"".join(name.partition("/")[:2]) for name in names}))
