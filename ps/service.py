"""The gRPC service: it finds a call's job, checks its token and arguments, and asks the shard."""

import functools
import hmac
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import grpc
import msgspec
import numpy as np

from shardfm.core.errors import ShardfmError, describe, may_pass
from shardfm.core.memory import usable_memory
from shardfm.core.sharding import Loading, ShardSpec
from shardfm.core.storage import Location
from shardfm.core.store import EMBEDDED, Order, Weights
from shardfm.proto import ps_pb2, ps_pb2_grpc
from shardfm.proto.arrays import Frame, from_bytes, read_frame, write_frame
from shardfm.ps import validation
from shardfm.ps.client import wire
from shardfm.ps.client.protocol import JobEnded
from shardfm.ps.shard import NotYet, Shard
from shardfm.ps.tokens import check_token, hash_token, refuse

_PATIENCE_SECONDS = 10.0  # A call that waits longer is told to come again, which frees its thread.


@dataclass
class _Job:
    shard: Shard
    name: str
    token: str
    lease_seconds: float
    start_seconds: float
    driver_heard: float = field(default_factory=time.monotonic)
    workers_heard: dict[int, float] = field(default_factory=dict)


def _patience(lease_seconds: float) -> float:
    return min(_PATIENCE_SECONDS, lease_seconds / 4)  # Within callers' deadlines.


def _answers_errors(handler: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(handler)
    def answer(service: Service, request: Any, context: Any) -> Any:
        try:
            return handler(service, request, context) or ps_pb2.Empty()
        except NotYet:
            context.abort(grpc.StatusCode.OUT_OF_RANGE, "not yet")
        except JobEnded as error:
            context.abort(grpc.StatusCode.ABORTED, str(error))
        except (ShardfmError, OSError, MemoryError) as error:
            codes = grpc.StatusCode
            code = codes.NOT_FOUND if may_pass(error) else codes.FAILED_PRECONDITION
            context.abort(code, describe(error))
        except (ValueError, TypeError, LookupError, msgspec.ValidationError) as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"malformed request: {error}")

    return answer


def _for_job(handler: Callable[[Service, _Job, Any], Any]) -> Callable[..., Any]:
    @_answers_errors
    def answer(service: Service, request: Any, context: Any) -> Any:
        job = service.jobs.get((request.target.job, request.target.shard))
        if job is None:  # As for a wrong token, so that nobody learns which jobs there are.
            refuse(None, context)
        check_token(context, job.token)
        return handler(service, job, request)

    return answer


class Service(ps_pb2_grpc.ParameterServerServicer):
    def __init__(self, token: str, roots: list[Location]) -> None:
        """`token` lets a driver open jobs, which may touch files only under `roots`."""
        self.server_tokens, self._roots = [token], roots
        self.jobs: dict[tuple[str, int], _Job] = {}
        self.dropped_a_job = threading.Event()

    def add_to(self, server: Any) -> None:
        ps_pb2_grpc.add_ParameterServerServicer_to_server(self, server)
        step = {"Step": grpc.stream_stream_rpc_method_handler(self.Step)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(wire.SERVICE, step)])

    def accept_hashed_token(self) -> None:
        """For a server without TLS, to which drivers do not send the token itself."""
        self.server_tokens.append(hash_token(self.server_tokens[0]))

    def tokens(self) -> list[str]:
        return [*self.server_tokens, *(job.token for job in list(self.jobs.values()))]

    def drop(self, name: tuple[str, int], reason: str) -> None:
        if job := self.jobs.pop(name, None):
            job.shard.end(reason, lost=True)
            self.dropped_a_job.set()

    def drop_abandoned(self) -> None:
        for name, job in list(self.jobs.items()):
            if time.monotonic() - job.driver_heard > job.lease_seconds:
                self.drop(name, f"the driver has been silent for {job.lease_seconds:g} s")

    def _room_for(self, *name: object) -> int:
        """The bytes that the other jobs leave."""
        others = (job for other, job in list(self.jobs.items()) if other != name)
        return usable_memory() - sum(job.shard.table.used_bytes for job in others)

    def _check_path(self, path: Location) -> None:
        if not any(root.contains(path) for root in self._roots):
            roots = ", ".join(map(str, self._roots))
            raise ShardfmError(f"{path} is outside this server's --root, {roots}")

    @_answers_errors
    def Open(self, request: ps_pb2.OpenRequest, context: Any) -> None:
        check_token(context, *self.server_tokens)
        spec = wire.from_message(request.spec, ShardSpec)
        validation.check_spec(spec, request.target.shard)
        validation.require(request.job_token, "the job has no token")
        validation.require(0 < request.lease_seconds < 1e6, "the lease is out of range")
        limit = min(spec.memory_limit or usable_memory(), usable_memory())
        spec = msgspec.structs.replace(spec, memory_limit=limit)
        shard = Shard(spec, request.target.shard, _patience(request.lease_seconds))
        shard.table.shared_room = functools.partial(
            self._room_for, request.target.job, request.target.shard
        )
        shard.table.check_memory()
        job = _Job(
            shard, request.job_name, request.job_token, request.lease_seconds, request.start_seconds
        )
        held = self.jobs.setdefault((request.target.job, request.target.shard), job)
        validation.require(
            hmac.compare_digest(held.token.encode(), job.token.encode()), "the job's name is taken"
        )

    def Step(self, requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
        return map(self._framed_step, requests, itertools.repeat(context))

    @_answers_errors
    def _framed_step(self, content: bytes, context: Any) -> bytes:
        return self._step(read_frame(ps_pb2.StepRequest, content), context)

    @_for_job
    def _step(self, job: _Job, frame: Frame) -> bytes:
        shard, request = job.shard, frame.message
        weights: Weights = {}
        widths = shard.table.widths
        keys = from_bytes(frame.arrays.get("pull.keys", b""), "<u8")
        validation.check_keys(shard, keys)
        if request.HasField("push"):
            push = wire.read_push(frame, widths)
            validation.check_push(shard, push)
            shard.push(push)
        if request.HasField("pull"):
            dense = shard.table.dense_keys
            weights = {
                name: np.empty((len(dense.get(name, keys)), width), np.float32)
                for name, width in widths.items()
                if request.pull.dense or name not in dense
            }
            shard.pull(keys, request.pull.step, weights, packed=True)
            if EMBEDDED in weights:
                weights[EMBEDDED] = np.packbits(weights[EMBEDDED])
        return write_frame(ps_pb2.StepReply(rows=shard.rows), weights)

    @_for_job
    def Take(self, job: _Job, request: ps_pb2.TakeRequest) -> ps_pb2.TakeReply:
        validation.check_worker(job.shard, request.worker)
        window = job.shard.take(request.worker, request.epoch, request.number)
        return ps_pb2.TakeReply(**window._asdict() if window else {})

    @_for_job
    def Report(self, job: _Job, request: ps_pb2.ReportRequest) -> None:
        validation.check_worker(job.shard, request.worker)
        job.shard.report(request.worker, request.epoch, wire.read_report(request.report))

    @_for_job
    def NextOrder(self, job: _Job, request: ps_pb2.NextOrderRequest) -> ps_pb2.Order:
        return wire.to_message(job.shard.next_order(request.after_epoch), ps_pb2.Order)

    @_for_job
    def Begin(self, job: _Job, request: ps_pb2.BeginRequest) -> None:
        order = wire.from_message(request.order, Order)
        validation.check_order(job.shard, order)
        job.shard.begin(order)
        if job.shard.number == 0:  # A worker that never calls will be silent too.
            for worker in range(job.shard.spec.workers):
                job.workers_heard.setdefault(worker, time.monotonic() + job.start_seconds)

    @_for_job
    def Watch(self, job: _Job, request: ps_pb2.WatchRequest) -> ps_pb2.WatchReply:
        status = job.shard.status(min(_patience(job.lease_seconds), request.wait_seconds))
        report = wire.write_report(status.report) if status.report else None
        return ps_pb2.WatchReply(rows=status.rows, steps=status.steps, report=report)

    @_for_job
    def Hold(self, job: _Job, request: ps_pb2.HoldRequest) -> ps_pb2.HoldReply:
        self._check_path(Location.of(request.folder))
        return ps_pb2.HoldReply(clocks=job.shard.hold(request.folder))

    @_for_job
    def Save(self, job: _Job, request: ps_pb2.SaveRequest) -> ps_pb2.Snapshot:
        self._check_path(Location.of(request.folder))
        clocks = list(request.clocks)
        validation.require(len(clocks) in (0, job.shard.spec.workers), "each worker has one clock")
        return wire.to_message(job.shard.save(request.folder, clocks), ps_pb2.Snapshot)

    @_for_job
    def Load(self, job: _Job, request: ps_pb2.LoadRequest) -> None:
        loading = wire.from_message(request.loading, Loading)
        self._check_path(Location.of(loading.snapshot.folder))
        validation.check_loading(loading)
        job.shard.load(loading)

    @_for_job
    def Heartbeat(self, job: _Job, request: ps_pb2.HeartbeatRequest) -> ps_pb2.HeartbeatReply:
        now = time.monotonic()
        if request.HasField("worker"):
            validation.check_worker(job.shard, request.worker)
            if job.shard.number == 0:  # The others are called only after a call has failed.
                job.workers_heard[request.worker] = now
            return ps_pb2.HeartbeatReply()
        job.driver_heard = now
        silences = {worker: now - heard for worker, heard in list(job.workers_heard.items())}
        return ps_pb2.HeartbeatReply(silent_seconds=silences)

    @_for_job
    def End(self, job: _Job, request: ps_pb2.EndRequest) -> None:
        job.shard.end(request.reason, request.lost)

    @_for_job
    def Close(self, job: _Job, request: ps_pb2.CloseRequest) -> None:
        self.drop((request.target.job, request.target.shard), "the job has ended")
