"""Default TLS and generated tokens. Every socket is on loopback, even where a test says remote."""

import stat
from contextlib import contextmanager
from unittest.mock import Mock

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support import TOKEN, assert_same_model, flags, grpc_server, shard_spec, started

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.storage import Location
from shardfm.driver import cli
from shardfm.driver.launchers import negotiation
from shardfm.driver.options.parsing import from_arguments
from shardfm.proto import ps_pb2, ps_pb2_grpc
from shardfm.ps import server, token_files, tokens
from shardfm.ps.authority import derive_identity
from shardfm.ps.client import wire
from shardfm.ps.client.channels import Refused
from shardfm.ps.client.remote import Ticket, connect
from shardfm.ps.service import Service

TLS = "shardfm.tls"


@pytest.fixture(autouse=True)
def _temporary_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def _remote_addresses(monkeypatch):
    monkeypatch.setattr(negotiation, "resolve_loopback_addresses", lambda _: [])


@pytest.fixture
def received_tokens(monkeypatch):
    """The token of each call that reaches a server in this process."""
    received, intercept = [], tokens.Doorman.intercept_service

    def record_token(interceptor, continuation, call):
        received.append(dict(call.invocation_metadata).get(wire.TOKEN_KEY))
        return intercept(interceptor, continuation, call)

    monkeypatch.setattr(tokens.Doorman, "intercept_service", record_token)
    return received


@contextmanager
def run_tls_server(root, secret=TOKEN):
    """Bypasses the cache, so that the server's and the driver's authorities are derived apart."""
    endpoint = server.Endpoint("127.0.0.1", identity=derive_identity.__wrapped__(secret))
    with server.serving(Service(secret, [Location.of(root)]), endpoint) as bound:
        yield f"127.0.0.1:{bound.port}"


def negotiate_connection(address, **options):
    parsed = from_arguments(flags(addresses=address, **options))
    return negotiation.negotiate_connection(parsed, 30, 0)


def open_job(address, trust, token):
    with connect(Ticket("job", "job-token", (address,), shard_spec(), 30, trust)) as (shard,):
        shard.open(token)


@pytest.mark.parametrize(
    ("arguments", "expected_tls"),
    [
        ("--host 0.0.0.0", True),
        ("--host ::", True),
        ("--host 0.0.0.0 --no-tls", False),
        ("--host localhost", False),
        ("--tls", True),
    ],
)
def test_a_server_uses_tls_beyond_loopback_by_default(monkeypatch, arguments, expected_tls):
    serving = Mock(side_effect=InterruptedError)  # Nothing is bound.
    monkeypatch.setattr(server, "serving", serving)
    with pytest.raises(InterruptedError):
        cli.run(["server", *arguments.split()])
    assert serving.call_args.args[1].identity == (derive_identity(TOKEN) if expected_tls else None)


def test_no_tls_contradicts_a_certificate():
    with pytest.raises(OptionError, match="contradicts"):
        cli.run(["server", "--no-tls", "--tls-cert", "a.pem", "--tls-key", "a.key"])


@pytest.mark.parametrize(
    ("driver_hosts", "options", "expected_tls"),
    [
        (["localhost", "127.0.0.1"], {}, False),
        (["::1", "[::1]"], {}, False),
        (["192.0.2.1", "127.0.0.1"], {}, True),
        (["127.0.0.1", "0.0.0.0"], {}, True),
        (["127.0.0.1"], {"shardfm.ps.bind.host": "0.0.0.0"}, True),
        (["127.0.0.1"], {"shardfm.ps.advertised.host": "192.0.2.1"}, True),
        (["127.0.0.1"], {TLS: True}, True),
        (["192.0.2.1"], {TLS: False}, False),
    ],
)
def test_hosted_servers_use_tls_beyond_loopback_by_default(driver_hosts, options, expected_tls):
    parsed = from_arguments(flags(**options))
    assert negotiation.is_hosted_tls_enabled(parsed, *driver_hosts) == expected_tls


def test_one_job_uses_tls_and_plaintext_servers_on_loopback(work, clicks, servers):
    with run_tls_server(work.folder) as address:
        model = work.train(clicks, addresses=f"{address},{servers(1)}")
    assert_same_model(model, work.train(clicks))


@pytest.mark.usefixtures("_remote_addresses")
@pytest.mark.parametrize("tls", [None, True])
def test_the_secret_alone_authenticates_a_remote_server(tmp_path, tls):
    with run_tls_server(tmp_path) as address:
        connection = negotiate_connection(address, **{TLS: tls})
        assert connection.trust == derive_identity(TOKEN).job_trust
        open_job(address, connection.trust, connection.token)
        with pytest.raises(Refused):
            open_job(address, connection.trust, tokens.hash_token(TOKEN))


@pytest.mark.usefixtures("_remote_addresses")
def test_no_call_reaches_an_unauthenticated_remote_server(work, clicks, received_tokens):
    with grpc_server(work.folder) as plaintext, run_tls_server(work.folder, "other") as impostor:
        for address in (plaintext, impostor):
            with pytest.raises(ShardfmError, match=r"SHARDFM_TOKEN, shardfm\.tls"):
                work.train(clicks, addresses=address, silence_ms=500)
        assert not received_tokens
        work.train(clicks, addresses=plaintext, **{TLS: False})
    assert tokens.hash_token(TOKEN) in received_tokens
    assert TOKEN not in received_tokens


def test_plaintext_goes_to_the_resolved_loopback_address(servers):
    address = servers(1)
    connection = negotiate_connection(address.replace("127.0.0.1", "localhost"))
    assert (connection.address, connection.trust) == (address, None)


def test_a_server_without_a_secret_admits_only_its_user(work, clicks, monkeypatch):
    monkeypatch.delenv("SHARDFM_TOKEN")
    with started("server") as process:
        address = process.stdout.readline().split()[-1]
        (token_path,) = (work.folder / ".shardfm/tokens").iterdir()
        assert [stat.S_IMODE(p.stat().st_mode) for p in (token_path, token_path.parent)] == [
            0o600,
            0o700,
        ]
        work.train(clicks, addresses=address)
        with pytest.raises(Refused):
            open_job(address, None, "")
        monkeypatch.setenv("HOME", str(work.folder / "other_user"))
        with pytest.raises(ShardfmError, match="SHARDFM_TOKEN"):
            work.train(clicks, addresses=address)
        process.terminate()
        process.wait(60)
    assert not token_path.exists()


def test_a_token_file_is_valid_only_for_its_address_and_process(tmp_path):
    with token_files.publish_token("generated", "127.0.0.1:7100"):
        assert token_files.read_published_token("localhost:7100") == "generated"
        for other_address in ("127.0.0.1:7101", "127.0.0.2:7100", "192.0.2.1:7100"):
            assert token_files.read_published_token(other_address) is None
        (token_path,) = (tmp_path / ".shardfm/tokens").iterdir()
    token_path.write_text("left by a killed server")
    assert token_files.read_published_token("127.0.0.1:7100") is None


def test_an_unwritable_token_directory_is_an_error(tmp_path):
    (tmp_path / ".shardfm").touch()
    with (
        pytest.raises(ShardfmError, match=r"\.shardfm/tokens.*SHARDFM_TOKEN"),
        token_files.publish_token("generated", "127.0.0.1:7100"),
    ):
        pass


def test_the_health_port_of_a_tls_server_serves_only_plaintext_health_checks():
    endpoint = server.Endpoint("127.0.0.1", identity=derive_identity(TOKEN), health_port=0)
    with (
        server.serving(Service(TOKEN, []), endpoint) as bound,
        grpc.insecure_channel(f"127.0.0.1:{bound.health_port}", wire.GRPC_OPTIONS) as channel,
    ):
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError) as caught:
            stub = ps_pb2_grpc.ParameterServerStub(channel)
            stub.Open(ps_pb2.OpenRequest(), metadata=[(wire.TOKEN_KEY, TOKEN)])
        assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
