"""What keeps the exit code of the process reliable: its values, signal handlers and standard streams that cannot fail.

This module imports no library at load time, because a failed import is one of the failures that it has to report.
"""

import io
import os
import signal
import sys
import time
from collections.abc import Buffer
from types import FrameType

EXIT_SUCCESS, EXIT_LEAK, EXIT_FAILURE = 0, 1, 2

# `timeout`, `uv run` and a closing terminal deliver one signal twice, and the second must not abort the cleanup.
# A signal after this interval is raised, so that the user can abort a cleanup that blocks.
DEBOUNCE_SECONDS = 3


class CommandExit(Exception):
    """Carries the exit code of a command past Typer, which uses SystemExit(1) for its own failures."""

    def __init__(self, exit_code: int) -> None:
        self.exit_code = exit_code


class SignalInterrupt(KeyboardInterrupt):
    """SIGINT, SIGTERM or SIGHUP was received."""


class SignalHandler:
    """Raises a termination signal as an exception, so that `finally` blocks remove temporary and staged files."""

    def __init__(self) -> None:
        # Libraries can wrap the exception in one of their own, so the exit code comes from this attribute.
        self.signal_number: int | None = None
        self._debounce_deadline = 0.0

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        if time.monotonic() >= self._debounce_deadline:
            self._debounce_deadline = time.monotonic() + DEBOUNCE_SECONDS
            self.signal_number = self.signal_number or signal_number
            raise SignalInterrupt


SIGNAL_HANDLER = SignalHandler()


def set_signal_handlers(handler: SignalHandler | signal.Handlers) -> None:
    """Set `handler` for each termination signal that the parent process does not ignore, as `nohup` does."""
    for signal_number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, handler)


def restore_sigint_handler() -> None:
    """Remove the native handler that importing Polars installs, which overrides SIG_IGN and restarts system calls."""
    # The side effect has to occur now, so this import cannot be lazy.
    import polars  # noqa: F401

    if (handler := signal.getsignal(signal.SIGINT)) in (SIGNAL_HANDLER, signal.SIG_IGN):
        signal.signal(signal.SIGINT, handler)


class StandardStreamFile(io.FileIO):
    """A file whose writes never raise. It stores the first error in `error`, and discards all data from then on."""

    error: OSError | None = None

    def write(self, data: Buffer, /) -> int:
        if self.error is None:
            try:
                return os.write(self.fileno(), data)
            except OSError as error:
                self.error = error
        return memoryview(data).nbytes


def replace_standard_streams() -> StandardStreamFile:
    """Replace `sys.stdout` and `sys.stderr` with streams that never raise, and return the file below `sys.stdout`."""
    # A data file must not get the descriptor of a closed stream, to which native libraries would still write.
    # The placeholder is read-only, so a write fails as it does on a closed descriptor.
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(descriptor)
    stdout_file, stderr_file = (StandardStreamFile(descriptor, "w", closefd=False) for descriptor in (1, 2))
    encoding = getattr(sys.stdout or sys.stderr, "encoding", None)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(file), encoding, "replace", line_buffering=True)
        for file in (stdout_file, stderr_file)
    )
    return stdout_file


def describe_crash(error: BaseException) -> str:
    """Return a one-line message for an unexpected `error`, and print its traceback if SPLITKIT_TRACEBACK is set."""
    if os.environ.get("SPLITKIT_TRACEBACK"):
        sys.__excepthook__(type(error), error, error.__traceback__)
    if isinstance(error, MemoryError):
        return "Out of memory. Use a larger machine, or a cluster with --scheduler."
    cause = str(error).strip().partition("\n")[0][:300]
    return f"Unexpected {type(error).__name__}: {cause}. Please report this; SPLITKIT_TRACEBACK=1 shows the details."
