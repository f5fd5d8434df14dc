"""Connections to gRPC servers, and single calls whose status becomes one of our errors."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import grpc

from shardfm.core.errors import Lost, ShardfmError
from shardfm.ps.client import wire
from shardfm.ps.client.protocol import JobEnded

Method = Callable[..., Any]

_Code = grpc.StatusCode
RETRY_SECONDS = 0.1


@dataclass(frozen=True)
class Trust:
    """What a client asks of a server's TLS certificate."""

    roots: bytes | None = None  # in PEM; by default the public ones
    name: str = ""  # by default the host in the address


class Unanswered(Exception):
    """The call may or may not have taken effect."""

    def __init__(self, details: str, timed_out: bool) -> None:
        super().__init__(details)
        self.timed_out = timed_out


class Refused(ShardfmError):
    """The server does not know the token."""


@contextmanager
def gentle_wakeups() -> Iterator[None]:
    """For this thread and those that it starts. gRPC passes each message through several, and
    one that pre-empts its waker only finds the GIL taken."""
    with ExitStack() as stack:
        with suppress(AttributeError, OSError):  # It needs Linux.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def open_channel(address: str, trust: Trust | None) -> Any:
    if trust is None:
        return grpc.insecure_channel(address, wire.GRPC_OPTIONS)
    named = [("grpc.ssl_target_name_override", trust.name)] if trust.name else []
    credentials = grpc.ssl_channel_credentials(trust.roots)
    return grpc.secure_channel(address, credentials, [*wire.GRPC_OPTIONS, *named])


def raise_unless_early(code: grpc.StatusCode, details: str, who: str) -> None:
    if code in (_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.CANCELLED, _Code.INTERNAL):
        raise Unanswered(details, code == _Code.DEADLINE_EXCEEDED)
    if code == _Code.ABORTED:
        raise JobEnded(details)
    if code == _Code.NOT_FOUND:
        raise Lost(details)
    if code != _Code.OUT_OF_RANGE:  # That means "not yet".
        raise (Refused if code == _Code.UNAUTHENTICATED else ShardfmError)(f"{who}: {details}")


def call_once(method: Method, request: Any, token: str, who: str, deadline: float) -> Any:
    while True:
        try:
            return method(request, timeout=deadline, metadata=((wire.TOKEN_KEY, token),))
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
        raise_unless_early(code, details, who)


def insist(method: Method, request: Any, token: str, who: str, patience: float) -> Any:
    """Repeat a quick call until it is answered, or `who` has been silent for `patience`."""
    give_up = time.monotonic() + patience
    while True:
        try:
            return call_once(method, request, token, who, patience / 4)
        except Unanswered as error:
            if time.monotonic() >= give_up:
                raise Lost(f"{who} has not answered for {patience:g} s ({error})") from None
        time.sleep(RETRY_SECONDS)
