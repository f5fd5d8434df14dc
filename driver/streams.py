"""Standard output and standard error, whose failure must not stop a job."""

import os
import sys
from contextlib import suppress


def print_message(text: str) -> None:
    """Print to standard error. A message that cannot be written is dropped."""
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def open_closed_streams() -> None:
    """Python sets a stream to None if the process starts without it, as after `>&-`."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115


def flush_or_discard_streams() -> None:
    """Unwritable buffered text would make the interpreter print an error and exit with 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
