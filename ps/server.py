"""Running the service: on its own, or for one job inside a Spark task."""

import secrets
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location
from shardfm.ps.addresses import join_address, resolve_loopback_ips
from shardfm.ps.certificates import Identity
from shardfm.ps.client import wire
from shardfm.ps.client.channels import gentle_wakeups
from shardfm.ps.service import Service
from shardfm.ps.token_files import publish_token
from shardfm.ps.tokens import Doorman
from shardfm.ps.validation import MAX_PROCESSES

_TICK_SECONDS = 0.2

# Takes the bound address. Entered before the server accepts calls, and exited before it stops.
_BindHook = Callable[[str], AbstractContextManager[object]]


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int = 0
    identity: Identity | None = None  # With one, it speaks only TLS.
    metrics_port: int | None = None
    health_port: int | None = None  # serves only health checks, without TLS


@contextmanager
def listening(
    register: Callable[[Any], None],
    at: Endpoint,
    tokens: Callable[[], Iterable[str]],
    on_bind: _BindHook = nullcontext,
) -> Iterator[int]:
    """Serve callers that have one of the tokens until the block ends. Gives the bound port."""
    address = join_address(at.host, at.port)
    # Each worker's stream holds a thread, as does each waiting call. They start only on demand.
    with ThreadPoolExecutor(MAX_PROCESSES, "shardfm-grpc") as threads:
        server = grpc.server(threads, interceptors=[Doorman(tokens)], options=wire.GRPC_OPTIONS)
        register(server)
        health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
        try:
            if at.identity:
                pair = at.identity.key, at.identity.certificate
                port = server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
            else:
                port = server.add_insecure_port(address)
        except RuntimeError:
            raise ShardfmError(f"cannot listen on {address}") from None
        try:
            with on_bind(join_address(at.host, port)):
                server.start()
                yield port
        finally:
            server.stop(grace=1).wait()


@contextmanager
def serving(service: Service, at: Endpoint, on_bind: _BindHook = nullcontext) -> Iterator[Endpoint]:
    """Gives the endpoint with the ports that were bound."""
    with ExitStack() as stack:
        stack.enter_context(gentle_wakeups())
        metrics_port = health_port = None
        if at.metrics_port is not None:
            from shardfm.ps.monitoring import exporting

            metrics_port = stack.enter_context(exporting(service, at.host, at.metrics_port))
        if not at.identity:
            service.accept_hashed_token()
        port = stack.enter_context(listening(service.add_to, at, service.tokens, on_bind))
        if at.health_port is not None:
            health_endpoint = Endpoint(at.host, at.health_port)
            health_port = stack.enter_context(listening(lambda _: None, health_endpoint, list))
        try:
            yield Endpoint(at.host, port, at.identity, metrics_port, health_port)
        finally:
            for name in list(service.jobs):
                service.drop(name, f"the server at {join_address(at.host, port)} was stopped")


def serve_forever(
    at: Endpoint, secret: str, tls: bool | None, root: Location, say: Callable[[str], None]
) -> None:
    """Without a `secret`, generate a token. `tls` defaults to whether `at` is beyond loopback."""
    try:
        socket.getaddrinfo(at.host.strip("[]"), at.port)
    except OSError, UnicodeError:
        raise ShardfmError(f"cannot listen on {at.host}: no such host") from None
    is_loopback = bool(resolve_loopback_ips(at.host))
    if not (secret or is_loopback):
        raise ShardfmError(f"to listen on {at.host}, set a secret in SHARDFM_TOKEN")
    token = secret or secrets.token_hex(32)
    if not at.identity and (not is_loopback if tls is None else tls):
        from shardfm.ps.authority import derive_identity

        at = replace(at, identity=derive_identity(token))
    service = Service(token, [root])
    with serving(service, at, nullcontext if secret else partial(publish_token, token)) as bound:
        say(f"listening on {join_address(at.host, bound.port)}")
        if bound.metrics_port:
            say(f"metrics at http://{join_address(at.host, bound.metrics_port)}/metrics")
        if bound.health_port:
            say(f"health checks at {join_address(at.host, bound.health_port)}")
        while True:
            time.sleep(_TICK_SECONDS)
            service.drop_abandoned()


def serve_one_job(service: Service, opening_seconds: float) -> None:
    """Return when the job is closed, abandoned by its driver, or never opened."""
    deadline = time.monotonic() + opening_seconds
    while not service.dropped_a_job.wait(_TICK_SECONDS):
        service.drop_abandoned()
        if not service.jobs and time.monotonic() > deadline:
            return
