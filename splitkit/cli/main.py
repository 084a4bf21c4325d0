"""The entry point of the `splitkit` executable: it configures the process, runs a command and exits."""

import gc
import os
import signal
import sys

from splitkit.cli.process import (
    EXIT_FAILURE,
    EXIT_LEAK,
    EXIT_SUCCESS,
    SIGNAL_HANDLER,
    CommandExit,
    describe_crash,
    replace_standard_streams,
    set_signal_handlers,
)

# The import is lazy so that `main` handles its failure, and so that it follows `_configure_runtime`.
lazy from splitkit.cli.commands import app


def main() -> None:
    """Run the command line, and exit with 1 for a leak only. Python and Typer would also use 1 for their failures."""
    exit_code = EXIT_FAILURE
    try:
        stdout_file = replace_standard_streams()
        set_signal_handlers(SIGNAL_HANDLER)
        _configure_runtime()
        exit_code = _run_app()
        sys.stdout.flush()
        # A broken pipe means that the reader needs no more output.
        if stdout_file.error and not isinstance(stdout_file.error, BrokenPipeError):
            exit_code = EXIT_LEAK if exit_code == EXIT_LEAK else EXIT_FAILURE
            print(
                f"splitkit: Cannot write the result to standard output: {stdout_file.error.strerror}. "
                "Redirect it to a writable file.",
                file=sys.stderr,
            )
        set_signal_handlers(signal.SIG_DFL)  # Nothing is left to clean up.
    except BaseException as error:
        if not SIGNAL_HANDLER.signal_number:
            print(f"splitkit: {describe_crash(error)}", file=sys.stderr)
    finally:
        if SIGNAL_HANDLER.signal_number:
            # A normal exit would wait for worker threads, and for a reader of the buffered output.
            os._exit(128 + SIGNAL_HANDLER.signal_number)
        gc.freeze()  # This skips the garbage collection at exit.
        raise SystemExit(exit_code)


def _configure_runtime() -> None:
    """Tune the thread pools, the garbage collector and the allocators. The libraries read these values on import."""
    # Idle BLAS threads spin on the cores that the scan needs, and garbage collection only slows the imports.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(1_000_000)
    # Arrow's default allocator would be a third one that retains freed memory.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Polars' jemalloc releases pages at once and has arenas per thread, so each batch would fault in new pages.
    # `setdefault` would not do, because a parent process that imported Polars passes on the value that Polars sets.
    arena_count = 1 + (os.cpu_count() or 1) // 4
    os.environ["_RJEM_MALLOC_CONF"] = f"dirty_decay_ms:5000,oversize_threshold:0,narenas:{arena_count}"


def _run_app() -> int:
    """Run the Typer application, and return the exit code."""
    try:
        app(prog_name="splitkit")
    except CommandExit as command_exit:
        return command_exit.exit_code
    except SystemExit as typer_exit:
        return EXIT_FAILURE if typer_exit.code else EXIT_SUCCESS
    return EXIT_SUCCESS
