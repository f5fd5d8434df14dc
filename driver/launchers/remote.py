"""The driver's hold on gRPC servers, wherever they run."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from shardfm.core.errors import Lost, ShardfmError
from shardfm.core.sharding import ShardSpec
from shardfm.driver.launchers.negotiation import ServerConnection, negotiate_connection
from shardfm.driver.options.table import Options
from shardfm.ps.client.heartbeats import heartbeats
from shardfm.ps.client.protocol import on_all
from shardfm.ps.client.remote import RemoteShard, Ticket, connect, get_connect_timeout


@contextmanager
def _explain_unreachable(spec: ShardSpec, is_hosted: bool) -> Iterator[None]:
    try:
        yield
    except Lost as error:
        if is_hosted:
            raise Lost(f"{error}. If it runs, see shardfm.ps.advertised.host") from None
        if spec.attempt:
            raise
        raise ShardfmError(
            f"{error}. Check its address, and that SHARDFM_TOKEN, shardfm.tls and "
            "shardfm.tls.ca.path match the server's settings"
        ) from None


@contextmanager
def open_job(
    options: Options, spec: ShardSpec, hosted: Sequence[ServerConnection] = ()
) -> Iterator[tuple[Ticket, list[RemoteShard]]]:
    """Open a job on these servers, by default the user's own, and close it afterwards."""
    silence, start = options.silence_ms / 1000, options.slot_wait_ms / 1000
    negotiate = partial(negotiate_connection, options, get_connect_timeout(spec, silence))
    with _explain_unreachable(spec, bool(hosted)):
        servers = hosted or on_all(range(spec.shards), negotiate)
    addresses, trusts = zip(*((server.address, server.trust) for server in servers), strict=True)
    ticket = Ticket(secrets.token_hex(8), secrets.token_hex(32), addresses, spec, silence, trusts)
    with connect(ticket) as shards:

        def open_shard(shard_id: int) -> None:
            shards[shard_id].open(servers[shard_id].token, options.job_name, start)

        try:
            with _explain_unreachable(spec, bool(hosted)):
                on_all(range(spec.shards), open_shard)
            with heartbeats(shards):
                yield ticket, shards
        finally:
            on_all(shards, RemoteShard.close_job)
