"""Generated tokens of loopback servers, in files that only the server's user can read.

A token is for one address and one server process, which holds a lock on the file. A client
therefore never sends it to another process that listens on that address later.
"""

import fcntl
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shardfm.core.errors import ShardfmError
from shardfm.ps.addresses import resolve_loopback_addresses


def _list_token_paths(address: str) -> list[Path]:
    """Each name includes the host name, because hosts can share a home directory."""
    directory = Path(os.path.expanduser("~/.shardfm/tokens"))
    return [directory / f"{socket.gethostname()}@{a}" for a in resolve_loopback_addresses(address)]


@contextmanager
def publish_token(token: str, address: str) -> Iterator[None]:
    """Let this user's jobs read the token of the server at `address` until the block ends."""
    with ExitStack() as stack:
        for path in _list_token_paths(address):
            try:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                descriptor, temporary_path = tempfile.mkstemp(dir=path.parent)  # Mode 0600.
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                os.write(descriptor, token.encode())
                os.replace(temporary_path, path)
            except OSError as error:
                raise ShardfmError(
                    f"cannot write the server's token to {path} ({error.strerror}): "
                    "set a secret in SHARDFM_TOKEN instead"
                ) from None
            stack.callback(path.unlink, missing_ok=True)
        yield


def read_published_token(address: str) -> str | None:
    """The token of this user's running server at `address`, if that server generated one."""
    for path in _list_token_paths(address):
        with suppress(OSError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read()
    return None
