"""Choosing the transport and the token for each server."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import grpc

from shardfm.driver.options.table import Options
from shardfm.ps.addresses import resolve_loopback_addresses, resolve_loopback_ips
from shardfm.ps.certificates import read_trust
from shardfm.ps.client.channels import Trust, insist, open_channel
from shardfm.ps.token_files import read_published_token
from shardfm.ps.tokens import HEALTH_METHOD, hash_token, server_token


@dataclass(frozen=True)
class ServerConnection:
    address: str
    trust: Trust | None  # None for plaintext
    token: str = field(repr=False)  # authorizes opening a job


def is_hosted_tls_enabled(options: Options, *driver_hosts: str) -> bool:
    """For servers inside Spark, which by default listen on the interface facing the driver."""
    if options.tls_roots or options.tls is not None:
        return bool(options.tls_roots or options.tls)
    hosts = filter(None, (*driver_hosts, options.bind_host, options.advertised_host))
    return not all(map(resolve_loopback_ips, hosts))


def _find_token(address: str) -> str:
    return read_published_token(address) or server_token()


def _list_transports(options: Options, address: str) -> Iterator[tuple[str, Trust | None]]:
    """The (address, trust) pairs that `options` permit, in the order in which to try them."""
    if options.tls_roots:
        yield address, read_trust(options.tls_roots)
    elif options.tls is False:
        yield address, None
    else:
        if options.tls is None:  # By IP address: a second DNS lookup could give another host.
            yield from ((resolved, None) for resolved in resolve_loopback_addresses(address))
        if token := _find_token(address):
            from shardfm.ps.authority import derive_identity

            yield address, derive_identity(token).job_trust
        yield address, Trust()


def negotiate_connection(
    options: Options, timeout_seconds: float, shard_id: int
) -> ServerConnection:
    """Use the first permitted transport that answers a health check, which carries no token."""
    address = options.addresses[shard_id]

    def probe_transports(request: bytes, **call_options: Any) -> ServerConnection:
        errors = []
        for target, trust in _list_transports(options, address):
            with open_channel(target, trust) as channel:
                try:
                    channel.unary_unary(HEALTH_METHOD)(request, **call_options)
                except grpc.RpcError as error:
                    errors.append(error)
                    continue
            token = _find_token(target)
            return ServerConnection(target, trust, token if trust else hash_token(token))
        raise errors[0]

    return insist(probe_transports, b"", "", f"server {shard_id} at {address}", timeout_seconds)
