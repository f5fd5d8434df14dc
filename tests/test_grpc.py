"""The service, called through its stubs, and its clients. All of it stays on loopback."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import numpy as np
import pytest
from support import (
    TOKEN,
    eventually,
    files_in,
    grpc_server,
    keys_of,
    linear_weights,
    pull,
    push_of,
    shard_spec,
)

from shardfm.core import passes
from shardfm.core.errors import Lost, ShardfmError
from shardfm.core.sharding import Loading, Snapshot
from shardfm.core.storage import Location
from shardfm.core.store import EMBEDDED, EPOCH_END, Order
from shardfm.proto import ps_pb2, ps_pb2_grpc
from shardfm.proto.arrays import Frame, write_frame
from shardfm.ps import service
from shardfm.ps.client import remote, wire
from shardfm.ps.client.heartbeats import heartbeats
from shardfm.ps.client.remote import Ticket, connect
from shardfm.ps.hosted import Hosting, registry
from shardfm.ps.server import Endpoint
from shardfm.ps.shard import NotYet, Shard

Code = grpc.StatusCode
JOB_TOKEN = "the-jobs-secret"
METHODS = ps_pb2.DESCRIPTOR.services_by_name["ParameterServer"].methods_by_name


@contextmanager
def opened(address, spec=None, silence=30.0):
    """A job in its first epoch: its ticket, and the client of its one shard."""
    ticket = Ticket("job", JOB_TOKEN, (address,), spec or shard_spec(), silence)
    with connect(ticket) as (shard,):
        shard.open(TOKEN)
        shard.begin(Order(0, count_keys=True))
        yield ticket, shard


class Caller:
    """Sends requests as they are, and gives the status."""

    def __init__(self, channel, shard):
        self._stub, self.shard = ps_pb2_grpc.ParameterServerStub(channel), shard
        self._stub.Step = channel.unary_unary(f"/{wire.SERVICE}/Step", lambda f: write_frame(*f))
        self.raw_step = channel.unary_unary(f"/{wire.SERVICE}/Step")

    def __call__(self, method, request, token=JOB_TOKEN, job="job"):
        request.target.job = job
        metadata = [] if token is None else [(wire.TOKEN_KEY, token)]
        try:
            getattr(self._stub, method)(request, metadata=metadata, timeout=30)
        except grpc.RpcError as error:
            return error.code()
        return Code.OK


@pytest.fixture
def call(servers):
    address = servers(1)
    with (
        opened(address, shard_spec(attempt=1)) as (_, shard),
        grpc.insecure_channel(address, wire.GRPC_OPTIONS) as channel,
    ):
        yield Caller(channel, shard)


def step_request(gradient, attempt=1, **more):
    request = ps_pb2.StepRequest()
    push = push_of([5, 6], gradient, attempt=attempt, **more)
    wire.write_push(push, request.push, push.chunk, last=True)
    return Frame(request, wire.keyed_arrays(push, slice(None)) | push.gradients)


def assert_intact(call):
    assert call("Step", step_request(2)) == Code.OK
    assert linear_weights(call.shard, [5, 6, 7], step=1) == [-2, -2, 0]


@pytest.mark.parametrize("token", [None, "", "wrong", JOB_TOKEN[:-1]])
def test_every_call_needs_the_token(call, token):
    requests = {name: getattr(ps_pb2, m.input_type.name)() for name, m in METHODS.items()}
    for name, request in (requests | {"Step": step_request(9)}).items():
        assert call(name, request, token) == Code.UNAUTHENTICATED, name
    assert_intact(call)


def test_the_servers_token_and_a_jobs_are_not_interchangeable(call):
    assert call("Step", step_request(9), TOKEN) == Code.UNAUTHENTICATED
    assert call("Open", ps_pb2.OpenRequest(), JOB_TOKEN) == Code.UNAUTHENTICATED


def array_of(dtype, *numbers):
    return np.array(numbers, dtype)


MALFORMED = {
    "ragged keys": {"push.keys": np.ones(15, np.uint8)},
    "descending keys": {"push.keys": array_of("<u8", 6, 5)},
    "repeated keys": {"push.keys": array_of("<u8", 5, 5)},
    "too many keys": {
        "push.keys": array_of("<u8", 5, 6, 7),
        "push.counts": array_of("<u4", 1, 1, 1),
    },
    "short counts": {"push.counts": array_of("<u4", 1)},
    "short exposures": {"push.exposures": array_of("<f4", 1)},
    "nan exposure": {"push.exposures": array_of("<f4", 1, np.nan)},
    "more marked than sent": {EMBEDDED: array_of("u1", 0b11000000), "embedding": np.ones(2, "f4")},
    "more sent than marked": {EMBEDDED: array_of("u1", 0b01111111)},
    "no marks": {EMBEDDED: array_of("u1")},
    "no such worker": {"worker": 1},
    "step backwards": {"step": 3, "next_step": 2},
    "step too large": {"next_step": 2**32 - 1},
    "negative weight": {"weight": -1},
    "nan weight": {"weight": np.nan},
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_push_leaves_the_shard_intact(call, fault):
    request = step_request(9)
    for name, value in MALFORMED[fault].items():
        if isinstance(value, np.ndarray):
            request.arrays[name] = value
        else:
            setattr(request.message.push, name, value)
    assert call("Step", request) == Code.INVALID_ARGUMENT
    assert_intact(call)


@pytest.mark.parametrize("table", ["bias", "linear", "embedding"])
def test_a_malformed_gradient_leaves_the_shard_intact(call, table):
    whole = step_request(9).arrays[table].ravel()
    with_nan = np.r_[np.float32(np.nan), whole[1:]]
    for content in (None, whole[:0], whole.view("u1")[:-1], whole.repeat(2), with_nan):
        request = step_request(9)
        del request.arrays[table]
        if content is not None:
            request.arrays[table] = content
        assert call("Step", request) in (Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION)
    assert_intact(call)


def test_a_malformed_pull_takes_the_push_beside_it_along(call):
    request = step_request(9)
    request.message.pull.step, request.arrays["pull.keys"] = 0, np.ones(3, np.uint8)
    assert call("Step", request) == Code.INVALID_ARGUMENT
    assert_intact(call)


def test_a_frame_of_the_wrong_length_leaves_the_shard_intact(call):
    request = step_request(9)
    request.target.job = "job"
    whole = write_frame(*request)
    for content in (b"", whole[:7], whole[:20], whole[:-1], whole + b"\0", b"\xff" * 8 + whole[8:]):
        with pytest.raises(grpc.RpcError) as refusal:
            call.raw_step(content, metadata=[(wire.TOKEN_KEY, JOB_TOKEN)], timeout=30)
        assert refusal.value.code() == Code.INVALID_ARGUMENT
    assert_intact(call)


def test_keys_with_no_embedding_send_no_row_either_way(servers, monkeypatch):
    sizes, write = [], remote.write_frame

    def measured(message, arrays):
        sizes.append(len(arrays.get("embedding", ())))
        return write(message, arrays)

    with opened(servers(1), shard_spec(admission=2)) as (_, shard):
        shard.push(push_of([5, 6, 7], 0))
        shard.push(push_of([6], 0, step=1))
        for module in (remote, service):
            monkeypatch.setattr(module, "write_frame", measured)
        before = pull(shard, [5, 6, 7], step=2)["embedding"]
        shard.push(push_of([5, 6, 7], 3, step=2))
        after = pull(shard, [6], step=3)["embedding"]
    assert sizes[1:] == [1, 1, 1]
    assert not before[[0, 2]].any()
    np.testing.assert_allclose(after[0], before[1] - 3)


def test_reports_and_heartbeats_need_a_known_worker(call):
    assert call("Report", ps_pb2.ReportRequest(worker=1)) == Code.INVALID_ARGUMENT
    assert call("Heartbeat", ps_pb2.HeartbeatRequest(worker=1)) == Code.INVALID_ARGUMENT
    assert call.shard.status(0).report is None


SPEC_FAULTS = {
    "no workers": lambda spec: setattr(spec, "workers", 0),
    "no shards": lambda spec: setattr(spec, "shards", 0),
    "no tables": lambda spec: spec.ClearField("tables"),
    "no width": lambda spec: setattr(spec.tables[1], "width", 0),
    "a path for a name": lambda spec: setattr(spec.tables[0], "name", "../bias"),
    "unknown optimizer": lambda spec: setattr(spec.tables[1].optimizer, "name", "newton"),
    "huge dense table": lambda spec: setattr(spec.tables[0], "dense_rows", 2**26),
}


@pytest.mark.parametrize("fault", SPEC_FAULTS)
def test_a_malformed_job_is_not_opened(call, fault):
    spec = wire.to_message(shard_spec(), ps_pb2.ShardSpec)
    request = ps_pb2.OpenRequest(spec=spec, job_token="other", lease_seconds=30)
    assert call("Open", request, TOKEN, job="sound") == Code.OK
    SPEC_FAULTS[fault](request.spec)
    assert call("Open", request, TOKEN, job="faulty") == Code.INVALID_ARGUMENT
    assert_intact(call)


def test_pushes_that_are_repeated_late_or_from_an_earlier_attempt_change_nothing(call):
    for request in (step_request(9, attempt=0), step_request(2), step_request(2), step_request(9)):
        assert call("Step", request) == Code.OK
    assert linear_weights(call.shard, [5], step=1) == [-2]
    for request in (step_request(9), step_request(1, step=1, next_step=EPOCH_END)):
        assert call("Step", request) == Code.OK
    call.shard.begin(Order(1))
    for request in (step_request(9, epoch=0), step_request(4, epoch=1)):
        assert call("Step", request) == Code.OK
    assert linear_weights(call.shard, [5], step=1) == [-7]


def test_a_repeated_chunk_counts_once(call):
    first, last = step_request(2, next_step=0, rows=0), step_request(0, chunk=1)
    for request in (first, first, last, last):
        assert call("Step", request) == Code.OK
    assert linear_weights(call.shard, [5], step=1) == [-2]


def test_a_repeated_open_keeps_the_weights(call):
    assert_intact(call)
    call.shard.open(TOKEN)
    assert linear_weights(call.shard, [5], step=1) == [-2]


def test_a_restarted_server_never_serves_an_empty_shard(tmp_path):
    with ExitStack() as stack:
        with grpc_server(tmp_path) as address:
            _, shard = stack.enter_context(opened(address))
            shard.push(push_of([5], 2))
            assert linear_weights(shard, [5], step=1) == [-2]
        stack.enter_context(grpc_server(tmp_path, int(address.rpartition(":")[2])))
        with pytest.raises(ShardfmError, match=f"{address}.*restarted"):
            pull(shard, [5], step=1)


def test_steps_outlast_the_deadline_of_a_stream_and_leave_no_thread(servers, monkeypatch):
    def senders():
        return {t for t in threading.enumerate() if not t.name.startswith("shardfm")} - before

    address, before = servers(1), set(threading.enumerate())
    with opened(address, silence=2) as (_, shard):
        monkeypatch.setattr(shard, "heartbeat", lambda: pytest.fail("a step had to be repeated"))
        for step in range(6):
            shard.push(push_of([5], 2, step=step))
            assert linear_weights(shard, [5], step=step + 1) == [-2 * (step + 1)]
            time.sleep(0.3)
    assert eventually(lambda: not senders())


def test_a_server_stays_within_its_root(work, clicks, capsys):
    model, root = work.train(clicks), work.folder / "root"
    root.mkdir()
    (root / "link").symlink_to(work.folder)
    capsys.readouterr()
    with grpc_server(root) as address:
        for paths in ({}, {"save": root / "link/new"}, {"save": root / "new", "load": model}):
            with pytest.raises(ShardfmError, match="--root"):
                work.train(clicks, addresses=address, **paths)
    assert "epoch" not in capsys.readouterr().out


def test_a_job_with_the_wrong_token_is_told_so(work, clicks, servers, monkeypatch):
    monkeypatch.setenv("SHARDFM_TOKEN", "wrong")
    with pytest.raises(ShardfmError, match="SHARDFM_TOKEN"):
        work.train(clicks, addresses=servers(1))


def test_a_server_that_never_answers_is_named(work, clicks):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ShardfmError, match=f"{address} has not answered"):
            work.train(clicks, addresses=address, silence_ms=500)


def test_a_silent_worker_is_named(servers):
    with (
        opened(servers(1), shard_spec(workers=2), silence=1.5) as (ticket, shard),
        heartbeats([shard]),
        connect(ticket, worker=0) as of_worker,
        heartbeats(of_worker),
        pytest.raises(ShardfmError, match="worker 1 has been silent"),
    ):
        for _ in range(60):
            shard.status(1)


def test_a_worker_has_time_to_start(servers):
    with connect(Ticket("job", JOB_TOKEN, (servers(1),), shard_spec(), 30)) as (shard,):
        shard.open(TOKEN, start_seconds=1000)
        shard.begin(Order(0))
        assert shard.heartbeat()[0] < -900


def test_a_slow_worker_is_left_alone(work, clicks, servers, monkeypatch):
    work.train(clicks)  # Compiles the kernels, which could starve the heartbeats.
    delays, forward = [4], passes.forward

    def dawdle(tape):
        if threading.current_thread() is not threading.main_thread() and delays:
            time.sleep(delays.pop())
        return forward(tape)

    monkeypatch.setattr(passes, "forward", dawdle)
    monkeypatch.setattr("shardfm.ps.service._PATIENCE_SECONDS", 0.3)  # The other must call again.
    model = work.train(clicks, addresses=servers(1), silence_ms=1500)
    assert not delays
    assert work.predict(model, clicks) == work.predict(work.train(clicks), clicks)


def test_a_hosted_server_announces_its_advertised_name_and_leaves_with_its_job(tmp_path):
    with (
        registry(Endpoint("127.0.0.1"), TOKEN) as (port, addresses),
        ThreadPoolExecutor(1) as thread,
    ):
        roots = [Location.of(tmp_path)]
        hosting = Hosting("127.0.0.1", port, TOKEN, roots, 10, "127.0.0.1", "localhost")
        running = thread.submit(hosting.run_server, 0)
        assert eventually(lambda: addresses)
        host, bound = addresses[0].split(":")
        assert host == "localhost"
        with opened(f"127.0.0.1:{bound}") as (_, shard):
            assert linear_weights(shard, [5], step=0) == [0]
            shard.close_job()
        running.result(timeout=60)


def test_calls_for_saving_and_loading_may_be_repeated_or_late(call, servers, tmp_path):
    target = tmp_path / "checkpoint"
    target.mkdir()
    assert_intact(call)
    snapshot = call.shard.save(str(target), call.shard.hold(str(target)))
    written = files_in(target)
    assert call("Step", step_request(1, step=1)) == Code.OK
    call.shard.hold(str(target))
    assert linear_weights(call.shard, [5], step=2) == [-3]
    assert call.shard.save(str(target), [2]) == snapshot
    assert files_in(target) == written

    with connect(Ticket("other", "x", (servers(1),), shard_spec(), 30)) as (shard,):
        shard.open(TOKEN)
        for _ in range(2):
            shard.load(Loading(snapshot))
        assert linear_weights(shard, [5]) == [-2]


def test_a_shard_that_is_behind_catches_up_for_a_checkpoint(call, tmp_path):
    assert call("Step", step_request(2)) == Code.OK
    assert call.shard.hold(str(tmp_path)) == [0]
    assert call("Step", step_request(1, step=1)) == Code.OK
    assert call.shard.save(str(tmp_path), [1]).steps == 1
    assert np.load(tmp_path / "linear-00000.weights.npy").tolist() == [[-2], [-2]]


def test_malformed_orders_and_checkpoint_calls_leave_the_shard_intact(call, tmp_path):
    def order(**fields):
        return ps_pb2.BeginRequest(order=ps_pb2.Order(epoch=1, **fields))

    place, here = ps_pb2.Place(), str(tmp_path)
    requests = [
        ("Begin", order(rate_scale=np.nan)),
        ("Begin", order(resume=ps_pb2.Places(by_worker=[place, place]))),
        ("Begin", order(resume=ps_pb2.Places(by_worker=[place], takers=[1]))),
        ("Take", ps_pb2.TakeRequest(worker=1)),
        ("Save", ps_pb2.SaveRequest(folder=here, clocks=[0, 0])),
        ("Load", ps_pb2.LoadRequest()),
    ]
    for method, request in requests:
        assert call(method, request) == Code.INVALID_ARGUMENT, request
    for method, kind in (("Hold", ps_pb2.HoldRequest), ("Save", ps_pb2.SaveRequest)):
        assert call(method, kind(folder=f"{here}/..")) == Code.FAILED_PRECONDITION
    assert_intact(call)


def test_an_oversized_request_leaves_the_shard_intact(servers):
    address = servers(1)
    with (
        opened(address, shard_spec(attempt=1)) as (_, shard),
        grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        call, request = Caller(channel, shard), step_request(9)
        request.arrays["pull.keys"] = np.zeros(wire.MAX_MESSAGE_BYTES, np.uint8)
        assert call("Step", request) == Code.RESOURCE_EXHAUSTED
        assert_intact(call)


def test_nobody_reads_a_table_while_it_is_loaded(monkeypatch):
    shard, seen = Shard(shard_spec(), 0, patience=0), []

    def load(*_):
        with pytest.raises(NotYet):
            pull(shard, [5])
        seen.append(True)

    monkeypatch.setattr("shardfm.ps.persist.load", load)
    shard.load(Loading(Snapshot("", (), 0, 0)))
    assert seen
    assert linear_weights(shard, [5]) == [0]


def test_a_job_cannot_take_the_memory_that_another_holds(servers, monkeypatch):
    monkeypatch.setattr("shardfm.ps.service.usable_memory", lambda: 100_000)
    address, push = servers(1), push_of(np.sort(keys_of(range(1200))), 1)
    second = Ticket("second", "x", (address,), shard_spec(), 30)
    with opened(address) as (_, first), connect(second) as (other,):
        other.open(TOKEN)
        other.begin(Order(0, count_keys=True))
        first.push(push)
        other.push(push)
        assert linear_weights(first, [0], step=1) == [-1]
        with pytest.raises(Lost, match="other jobs"):
            pull(other, [0], step=1)
        assert linear_weights(first, [0], step=1) == [-1]
