"""Servers that a job starts inside Spark, and the registry where they give their addresses."""

import gc
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shardfm.core.storage import Location
from shardfm.proto import ps_pb2, ps_pb2_grpc
from shardfm.ps.addresses import join_address
from shardfm.ps.certificates import Identity
from shardfm.ps.client.channels import insist, open_channel
from shardfm.ps.server import Endpoint, listening, serve_one_job, serving
from shardfm.ps.service import Service


class _Registry(ps_pb2_grpc.RegistryServicer):
    def __init__(self) -> None:
        self.addresses: dict[int, str] = {}

    def Announce(self, request: ps_pb2.Announcement, context: Any) -> ps_pb2.Empty:
        self.addresses[request.shard] = request.address
        return ps_pb2.Empty()


@contextmanager
def registry(at: Endpoint, token: str) -> Iterator[tuple[int, dict[int, str]]]:
    """The registry's port, and the servers' addresses, which fill in as they arrive."""
    servicer = _Registry()
    register = partial(ps_pb2_grpc.add_RegistryServicer_to_server, servicer)
    with listening(register, at, lambda: [token]) as port:
        yield port, servicer.addresses


@dataclass(frozen=True)
class Hosting:
    driver_host: str
    driver_port: int
    token: str = field(repr=False)
    roots: list[Location]
    silence_seconds: float
    bind_host: str = ""
    advertised_host: str = ""
    identity: Identity | None = None  # of every server, and of the registry
    first_metrics_port: int | None = None
    start_seconds: float = 0.0  # how long the driver waits for the last server

    def _host_facing_driver(self) -> str:
        family, _, _, _, driver = socket.getaddrinfo(self.driver_host, self.driver_port)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(driver)  # Picks a route and sends nothing.
            return probe.getsockname()[0]

    def run_server(self, number: int) -> None:
        """An executor's entry point."""
        own_host = self._host_facing_driver()
        bind_host = self.bind_host or own_host
        reachable = own_host if bind_host in ("0.0.0.0", "::") else bind_host
        service = Service(self.token, self.roots)
        metrics_port = self.first_metrics_port and self.first_metrics_port + number
        with serving(service, Endpoint(bind_host, 0, self.identity, metrics_port)) as bound:
            self._announce(number, join_address(self.advertised_host or reachable, bound.port))
            serve_one_job(service, self.start_seconds + self.silence_seconds)
        gc.collect()  # Spark keeps this process, and another attempt needs the tables' memory.

    def _announce(self, number: int, address: str) -> None:
        driver = join_address(self.driver_host, self.driver_port)
        with open_channel(driver, self.identity.job_trust if self.identity else None) as channel:
            announce = ps_pb2_grpc.RegistryStub(channel).Announce
            request = ps_pb2.Announcement(shard=number, address=address)
            insist(announce, request, self.token, f"the driver at {driver}", self.silence_seconds)
