"""Advisory locks on local files and directories. The kernel releases those of a killed process."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from shardfm.core.storage import Location

_TIMEOUT_SECONDS = 30.0
_POLL_SECONDS = 0.01


@contextmanager
def try_lock(location: Location, *, shared: bool = False) -> Iterator[bool | None]:
    """Yield True if the lock is acquired, False if another holds it, None without lock support."""
    with ExitStack() as stack:
        is_acquired = None
        if location.is_local:
            try:
                descriptor = os.open(location.path, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
                is_acquired = True
            except OSError as error:
                is_acquired = False if isinstance(error, BlockingIOError) else None
        yield is_acquired


@contextmanager
def wait_for_lock(location: Location) -> Iterator[None]:
    """Run a short critical section. After the timeout it runs unlocked, as on remote storage.

    The holder may be the `flock` command that started this process, which would wait forever.
    """
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        with try_lock(location) as is_acquired:
            if is_acquired is not False or time.monotonic() > deadline:
                yield
                return
        time.sleep(_POLL_SECONDS)
