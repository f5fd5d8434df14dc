"""A job's staging directory, and the removal of those that killed jobs left behind.

Each directory has a lease file, which its job locks and rewrites at intervals. It holds the host's
name if the lock was taken, because locks may not reach across hosts.
"""

import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shardfm.core.locks import try_lock
from shardfm.core.storage import Location
from shardfm.worker.input.unpacking import report_write_errors

_DIRECTORY_NAME = re.compile(r"(shardfm-|_)staging-[0-9a-f]{16}")
_LEASE_NAME = "_shardfm_lease"
_RENEWAL_INTERVAL_SECONDS = 60
_LEASE_TIMEOUT_SECONDS = 24 * 3600


def _is_abandoned(directory: Location) -> bool:
    lease = directory / _LEASE_NAME
    if not (info := lease.info()).is_file:
        return False
    with try_lock(lease) as is_free:
        if is_free is False:
            return False
        if is_free and lease.read() == socket.gethostname().encode():
            return True
    return time.time() - info.mtime_ns / 1e9 > _LEASE_TIMEOUT_SECONDS


def _delete_abandoned(parent: Location) -> None:
    with suppress(OSError):
        # `children` would stat every file in the temporary directory.
        names = (
            os.listdir(parent.path) if parent.is_local else [i.base_name for i in parent.children()]
        )
        for name in filter(_DIRECTORY_NAME.fullmatch, names):
            with suppress(OSError):  # It is another user's, or another job is deleting it too.
                if _is_abandoned(parent / name):
                    (parent / name).delete()


@contextmanager
def _hold_lease(directory: Location) -> Iterator[None]:
    """Writes nothing until `directory` exists."""
    lease, owner, is_finished = directory / _LEASE_NAME, b"(no lock)", threading.Event()

    def renew_lease() -> None:
        with suppress(OSError):
            if directory.is_folder():
                lease.write(owner)

    def renew_until_finished() -> None:
        while not is_finished.wait(_RENEWAL_INTERVAL_SECONDS):
            renew_lease()

    renew_lease()
    with try_lock(lease) as is_locked:
        if is_locked:
            owner = socket.gethostname().encode()
            renew_lease()
        thread = threading.Thread(target=renew_until_finished, name="shardfm-lease", daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_finished.set()
            thread.join()


@contextmanager
def open_staging_directory(
    parent: Location, is_private: bool, creates_parent: bool
) -> Iterator[Location]:
    """A new directory in `parent`, which is deleted when the block ends.

    Only this user can read one that `is_private`. Any other is made only if it can be, as most
    jobs stage nothing and `parent` may be read-only.
    """
    _delete_abandoned(parent)
    directory = parent / f"{'shardfm-' if is_private else '_'}staging-{secrets.token_hex(8)}"
    if is_private:
        with report_write_errors(directory):
            os.mkdir(directory.path, 0o700)
    try:
        with suppress(OSError):
            if creates_parent or parent.is_folder():
                directory.make_folder()
        with _hold_lease(directory):
            yield directory
    finally:
        with suppress(OSError):
            directory.delete()
