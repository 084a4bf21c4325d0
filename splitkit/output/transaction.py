"""Locking a local output directory, and committing files to it so that it never has partial files or those of two runs.

Files are written to a hidden staging directory, whose name is the journal of the commit:

1. `.splitkit-writing-ID`: the files are incomplete. After a crash, the next run deletes them.
2. `.splitkit-replacing`: the files are complete, and the previous output is being deleted.
3. `.splitkit-moving`: the files are being renamed into the output directory.

The next run resumes steps 2 and 3. Each step is synced before the next, so this also holds after a power failure.
"""

import errno
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import filelock

from splitkit.errors import OutputConflictError
from splitkit.output.huggingface import HUGGINGFACE_CONFIG
from splitkit.results.manifest import HISTORY_FILE_NAME, INDEX_FILE_NAMES, MANIFEST_FILE_NAME, read_listed_files
from splitkit.storage.location import Location

LOCK_FILE_NAME = ".splitkit-lock"
# The files of a split that contain no rows, other than its manifest.
SIDECAR_NAMES = (HUGGINGFACE_CONFIG, HISTORY_FILE_NAME)
_WRITING_PREFIX, _REPLACING_NAME, _MOVING_NAME = ".splitkit-writing", ".splitkit-replacing", ".splitkit-moving"


@contextmanager
def lock_local_directory(directory: Location) -> Iterator[None]:
    """Create and lock `directory`, and recover from killed runs. On exit, remove the created directories if empty."""
    root = Path(directory.path)
    if root.is_file():
        raise OutputConflictError(f"{directory.label} is a file.", t"Set --out to a directory.", value=directory.label)
    created_paths = [path for path in (root, *root.parents) if not os.path.exists(path)]
    try:
        with directory.translate_write_errors():
            root.mkdir(parents=True, exist_ok=True)
        with _hold_lock_file(directory):
            with directory.translate_write_errors():
                for abandoned_staging_path in root.glob(f"{_WRITING_PREFIX}*"):
                    shutil.rmtree(abandoned_staging_path)
                _finish_commit(root)
            yield
    finally:
        with suppress(OSError):
            for path in created_paths:
                path.rmdir()


@contextmanager
def _hold_lock_file(directory: Location) -> Iterator[None]:
    """Hold an exclusive lock on the lock file of `directory`, or raise OutputConflictError.

    A lock on an open file ends with a killed process, and NFS forwards it to the server, unlike a lock on a directory.
    It is valid only while the file is still linked at its path, so only the lock's owner may delete that file.
    """
    path = Path(directory.path) / LOCK_FILE_NAME
    with directory.translate_write_errors():
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        with directory.translate_write_errors():
            is_acquired = filelock.lock_descriptor(descriptor, blocking=False) and _is_same_file(descriptor, path)
        if not is_acquired:
            raise OutputConflictError(
                f"Another run is writing to {directory.label}.",
                t"Wait for it to finish, or set --out to another directory.",
                value=directory.label,
            )
        try:
            yield
            _delete_lock_file(descriptor, path)
        except BaseException:  # Unlike `finally`, this also covers a KeyboardInterrupt during the deletion itself.
            _delete_lock_file(descriptor, path)
            raise
    finally:
        os.close(descriptor)


def _is_same_file(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _delete_lock_file(descriptor: int, path: Path) -> None:
    with suppress(OSError):
        if _is_same_file(descriptor, path):
            path.unlink()


@contextmanager
def create_staging_directory(directory: Location) -> Iterator[Location]:
    """Create a staging directory in the locked `directory`. On exit, delete it, or finish its interrupted commit."""
    staging = directory / f"{_WRITING_PREFIX}-{uuid.uuid4().hex}"
    try:
        with directory.translate_write_errors():
            os.mkdir(staging.path)
        yield staging
    finally:
        shutil.rmtree(staging.path, ignore_errors=True)
        with suppress(OSError):
            _finish_commit(Path(directory.path))


def commit_staged_files(staging_path: Path) -> None:
    """Replace the previous output in the parent of `staging_path` with the staged files."""
    for path in [*staging_path.rglob("*"), staging_path]:
        _sync_path(path)
    staging_path.rename(staging_path.parent / _REPLACING_NAME)
    _finish_commit(staging_path.parent)


def _finish_commit(root: Path) -> None:
    """Run the remaining steps of a commit in `root`, if one has begun. Each step is idempotent."""
    if (replacing_path := root / _REPLACING_NAME).exists():
        _sync_path(root)
        index_name, new_names = _read_staged_index(replacing_path)
        old_names = read_listed_files(Location.parse_path(root / index_name)) or []
        old_sidecars = [HISTORY_FILE_NAME] if index_name == MANIFEST_FILE_NAME else []
        for name in [*old_names, *new_names, *old_sidecars]:
            (root / name).unlink(missing_ok=True)
            if "/" in name:  # The directory of a split's shards is removed with the last of them.
                with suppress(OSError):
                    (root / name).parent.rmdir()
        _sync_directories(root, [*old_names, *new_names])
        (root / index_name).unlink(missing_ok=True)  # It is deleted last, because it lists the old files.
        replacing_path.rename(root / _MOVING_NAME)
    if (moving_path := root / _MOVING_NAME).exists():
        _sync_path(root)
        index_name, new_names = _read_staged_index(moving_path)
        # The Hugging Face config moves first, so that `load_dataset` fails on an incomplete split and does not load it.
        for step_names in [*SIDECAR_NAMES, *new_names], [index_name]:
            for name in step_names:
                if (moving_path / name).exists():
                    (root / name).parent.mkdir(exist_ok=True)
                    (moving_path / name).rename(root / name)
            _sync_directories(root, step_names)
        shutil.rmtree(moving_path)


def _read_staged_index(staging_path: Path) -> tuple[str, list[str]]:
    """Return the name of the index file in `staging_path`, and the file names that it lists."""
    index_name = next((name for name in INDEX_FILE_NAMES if (staging_path / name).exists()), MANIFEST_FILE_NAME)
    return index_name, read_listed_files(Location.parse_path(staging_path / index_name)) or []


def _sync_directories(root: Path, file_names: Iterable[str]) -> None:
    """Sync `root`, and the parent directory of each of `file_names` if it still exists."""
    for directory in {root, *((root / name).parent for name in file_names)}:
        with suppress(FileNotFoundError):
            _sync_path(directory)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network and FUSE file systems cannot sync.
            raise
    finally:
        os.close(descriptor)
