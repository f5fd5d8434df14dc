"""`shardfm server`."""

import argparse
from collections.abc import Sequence
from functools import partial

from shardfm.driver.commands.arguments import Arguments


def main(arguments: Sequence[str]) -> None:
    parser = Arguments(
        "shardfm server",
        description="Run a parameter server for jobs that name it in shardfm.ps.addresses. "
        "Beyond loopback it needs a secret in SHARDFM_TOKEN, which drivers must have too, "
        "and speaks TLS. Without a secret, only this user's jobs can use it.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on")
    parser.add_argument("--port", type=int, default=0, help="0 takes a free one")
    parser.add_argument(
        "--root", default=".", help="jobs may save and load only under this folder or URI"
    )
    parser.add_argument("--metrics-port", type=int, help="serve Prometheus metrics on this port")
    parser.add_argument(
        "--health-port", type=int, help="also answer gRPC health checks on this port, without TLS"
    )
    parser.add_argument(
        "--tls",
        action=argparse.BooleanOptionalAction,
        help="speak only TLS; if not given, true unless --host is loopback",
    )
    parser.add_argument(
        "--tls-cert", help="use this PEM certificate chain, not one derived from the secret"
    )
    parser.add_argument("--tls-key", help="its private key")
    given = parser.parse_args(arguments)
    ports = given.port, given.metrics_port, given.health_port
    if not all(0 <= (port or 0) < 2**16 for port in ports):
        parser.error("--port, --metrics-port and --health-port must be from 0 to 65535")
    if (given.tls_cert is None) != (given.tls_key is None):
        parser.error("--tls-cert and --tls-key go together")
    if given.tls is False and given.tls_cert is not None:
        parser.error("--no-tls contradicts --tls-cert")

    from shardfm.core.storage import Location
    from shardfm.ps.certificates import read_identity
    from shardfm.ps.server import Endpoint, serve_forever
    from shardfm.ps.tokens import server_token

    identity = None if given.tls_cert is None else read_identity(given.tls_cert, given.tls_key)
    endpoint = Endpoint(given.host, given.port, identity, given.metrics_port, given.health_port)
    root = Location.of(given.root)
    serve_forever(endpoint, server_token(), given.tls, root, partial(print, flush=True))
