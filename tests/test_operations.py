"""TLS, secrets, health checks, metrics and the memory estimate. All of it stays on loopback."""

import http.client
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families
from support import (
    TOKEN,
    arrays_of,
    assert_same_model,
    command,
    eventually,
    files_in,
    flags,
    linear_weights,
    push_of,
    shard_spec,
    started,
)

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location
from shardfm.core.store import Order
from shardfm.ps.certificates import job_identity
from shardfm.ps.client import wire
from shardfm.ps.client.remote import Ticket, connect
from shardfm.ps.hosted import Hosting, registry
from shardfm.ps.server import Endpoint


@contextmanager
def server_process(*arguments):
    with started("server", *arguments) as process:
        yield process, process.stdout.readline().split()[-1]


def test_tls_with_the_users_certificates(work, clicks):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path("ca.pem")
    trustme.CA().cert_pem.write_to_path("other.pem")
    certificate.cert_chain_pems[0].write_to_path("server.pem")
    certificate.private_key_pem.write_to_path("server.key")
    with server_process("--tls-cert", "server.pem", "--tls-key", "server.key") as (_, address):
        model = work.train(clicks, addresses=address, **{"shardfm.tls.ca.path": "ca.pem"})
        assert_same_model(model, work.train(clicks))
        for wrong in ({}, {"shardfm.tls": True}, {"shardfm.tls.ca.path": "other.pem"}):
            with pytest.raises(ShardfmError, match=r"shardfm\.tls"):
                work.train(clicks, addresses=address, silence_ms=500, **wrong)
        with pytest.raises(ShardfmError, match=r"cannot read certificates from server\.key"):
            work.train(clicks, addresses=address, **{"shardfm.tls.ca.path": "server.key"})
    done = command("server", "--tls-cert", "other.pem", "--tls-key", "server.key")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "not a PEM certificate and its" in done.stderr


def test_a_job_that_asks_for_tls_never_falls_back(work, clicks, servers):
    with pytest.raises(ShardfmError, match="has not answered"):
        work.train(clicks, addresses=servers(1), silence_ms=500, **{"shardfm.tls": True})


def test_hosted_servers_are_trusted_by_their_jobs_certificate_alone(tmp_path):
    identity = job_identity()
    with (
        registry(Endpoint("127.0.0.1", identity=identity), TOKEN) as (port, addresses),
        ThreadPoolExecutor(1) as thread,
    ):
        hosting = Hosting("127.0.0.1", port, TOKEN, [Location.of(tmp_path)], 30, identity=identity)
        assert "PRIVATE" not in repr(hosting)
        thread.submit(hosting.run_server, 0)
        assert eventually(lambda: addresses)
        for trust in (None, job_identity().job_trust):
            with (
                connect(Ticket("job", "x", (addresses[0],), shard_spec(), 0.5, trust)) as (shard,),
                pytest.raises(ShardfmError, match="has not answered"),
            ):
                shard.open(TOKEN)
        ticket = Ticket("job", "x", (addresses[0],), shard_spec(), 30, identity.job_trust)
        with connect(ticket) as (shard,):
            shard.open(TOKEN)
            shard.close_job()


def test_no_token_is_printed_or_saved(work, clicks, monkeypatch):
    monkeypatch.setenv("SHARDFM_TOKEN", f"{TOKEN}\n")  # As read from a file.
    with server_process() as (server, address):
        options = flags(train=clicks, save="model", log="log", addresses=address, epochs=1)
        done = command("train", *options, "-Dspark.authenticate.secret=hunter2")
        monkeypatch.setenv("SHARDFM_TOKEN", f"{TOKEN}é")
        refused = command("train", *options, *flags(save="other"))
        server.terminate()
        said = [*server.communicate(), done.stdout, done.stderr, refused.stderr]
    assert (done.returncode, refused.returncode) == (0, 1)
    everything = repr([said, files_in(work.folder)])
    assert "manifest.json" in everything
    assert not re.search(f"{TOKEN}|hunter2|[0-9a-f]{{64}}", everything)


def test_a_stranger_is_refused_before_sending_a_request(servers):
    refused = threading.Event()

    def never():
        refused.wait(30)
        yield b""

    with grpc.insecure_channel(servers(1), wire.GRPC_OPTIONS) as channel:
        with pytest.raises(grpc.RpcError) as caught:
            channel.stream_unary("/shardfm.ParameterServer/Step")(never(), timeout=20)
        refused.set()
    assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_health_and_metrics():
    with server_process("--metrics-port", 0) as (server, address):
        metrics_address = server.stdout.readline().split("/")[2]
        with grpc.insecure_channel(address, wire.GRPC_OPTIONS) as channel:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert reply.status == health_pb2.HealthCheckResponse.SERVING

        with connect(Ticket("id", "x", (address,), shard_spec(admission=2), 30)) as (shard,):
            shard.open(TOKEN, 'daily "fm"')
            shard.begin(Order(0, count_keys=True))
            for step, keys in enumerate([[5, 6, 7], [5]]):
                shard.push(push_of(keys, 1, step=step, rows=10))
                linear_weights(shard, [5], step + 1)
            connection = http.client.HTTPConnection(metrics_address)
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
            connection.close()
    samples = {s.name: s for family in text_string_to_metric_families(text) for s in family.samples}
    expected = {"jobs": 1, "keys": 3, "embeddings": 1, "rows_total": 20, "steps_total": 2}
    assert {name: samples[f"shardfm_{name}"].value for name in expected} == expected
    assert samples["shardfm_keys"].labels == {
        "job_name": 'daily "fm"',
        "job_id": "id",
        "shard": "0",
    }
    assert samples["shardfm_memory_bytes"].value > 0 < samples["shardfm_wait_seconds_total"].value


def test_a_metrics_port_in_use_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command("server", "--metrics-port", str(taken.getsockname()[1]))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot serve metrics" in done.stderr


@pytest.mark.parametrize("ids", ["few", "long tail", "unique"])
def test_the_memory_estimate_brackets_the_tables(work, capsys, ids):
    rows, chance = 200_000, np.random.default_rng(0)
    drawn = {
        "few": chance.integers(5000, size=rows),
        "long tail": chance.zipf(1.2, rows),
        "unique": np.arange(rows),
    }[ids]
    lines = [f"{row % 2} {id_}:1" for row, id_ in enumerate(drawn.tolist())]
    arrays = arrays_of(work.train(lines, servers=1, min_count=1, rank=16))
    said = re.search(r"need about ([\d.]+)(?: to ([\d.]+))? MB", capsys.readouterr().err)
    used = len(arrays["linear.keys"]) * (24 + 12 + 8 + 128) / 2**20
    assert 0.8 * float(said[1]) < used < 1.2 * float(said[2] or said[1]) < 2.5 * used


def test_the_estimate_warns_of_the_limit(work, capsys):
    with pytest.raises(ShardfmError, match="memory limit"):
        work.train([f"{row % 2} {row}:1" for row in range(20_000)], server_gb=0.0001)
    assert "the job stops if one passes" in capsys.readouterr().err
