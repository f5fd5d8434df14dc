"""A shard behind gRPC."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardfm.core.errors import Lost, ShardfmError
from shardfm.core.gathering import spread_rows
from shardfm.core.metrics import Report
from shardfm.core.sharding import Loading, ShardSpec, Snapshot
from shardfm.core.specs import EMBEDDING
from shardfm.core.store import EMBEDDED, EPOCH_END, Order, Push, Weights, Window
from shardfm.proto import ps_pb2, ps_pb2_grpc
from shardfm.proto.arrays import Frame, from_bytes, read_frame, write_frame
from shardfm.ps.client import channels, wire
from shardfm.ps.client.channels import Method, Refused, Trust, Unanswered
from shardfm.ps.client.protocol import JobEnded, Status
from shardfm.ps.client.steps import StepStream

_TRIES = 20  # of one call, to a server that answers its heartbeats
_FIRST_OPEN_SECONDS = 10  # A server that was never reached is more likely mistyped than down.


def get_connect_timeout(spec: ShardSpec, silence_seconds: float) -> float:
    return silence_seconds if spec.attempt else min(silence_seconds, _FIRST_OPEN_SECONDS)


@dataclass(frozen=True)
class Ticket:
    """What a process needs to take part in a job."""

    job: str
    token: str = field(repr=False)
    addresses: tuple[str, ...]
    spec: ShardSpec
    silence_seconds: float  # after which a process counts as lost
    trust: Trust | tuple[Trust | None, ...] | None = None  # for TLS: shared, or by shard

    def open_channel(self, shard_id: int) -> Any:
        trust = self.trust[shard_id] if isinstance(self.trust, tuple) else self.trust
        return channels.open_channel(self.addresses[shard_id], trust)


class RemoteShard:
    def __init__(self, ticket: Ticket, number: int, worker: int | None) -> None:
        """`worker` is the caller's number, or None for the driver."""
        self.ticket, self.worker, self.rows = ticket, worker, 0
        self._name = f"server {number} at {ticket.addresses[number]}"
        self._target = ps_pb2.Target(job=ticket.job, shard=number)
        self._channel = ticket.open_channel(number)
        self._stub = ps_pb2_grpc.ParameterServerStub(self._channel)
        self._steps = StepStream(self._channel, ticket.token, self._name)
        self._keyed = {t.name: t.width for t in ticket.spec.tables if not t.dense_rows}
        self._chunk_keys = max(1, wire.CHUNK_BYTES // (24 + 4 * sum(self._keyed.values())))
        self._blank_step()
        # By step and chunk, the pulled keys with an embedding, as positions and as bits.
        self._embedded: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        self._cause: tuple[type[ShardfmError], str] | None = None

    @contextmanager
    def _first_cause(self) -> Iterator[None]:
        try:
            yield
        except (ShardfmError, ValueError) as error:  # gRPC raises ValueError on a closed channel.
            if self._cause is not None:
                kind, reason = self._cause
                raise kind(reason) from None
            if isinstance(error, Refused):  # Never an empty shard in place of a whole one.
                raise Lost(f"{self._name} no longer holds this job: was it restarted?") from None
            raise

    def _deadline(self, failures: list[Unanswered]) -> float:
        """For a call's next try. Heartbeats tell a slow server from a silent one."""
        if failures:
            self.heartbeat()
            if len(failures) == _TRIES:
                raise Lost(f"calls to {self._name} keep failing ({failures[-1]})")
            time.sleep(channels.RETRY_SECONDS)
        return self.ticket.silence_seconds / 2 * 2 ** sum(failure.timed_out for failure in failures)

    def _call(self, method: Method, request: Any) -> Any:
        request.target.CopyFrom(self._target)
        token, failures = self.ticket.token, list[Unanswered]()
        with self._first_cause():
            while True:
                deadline = self._deadline(failures)
                try:
                    return channels.call_once(method, request, token, self._name, deadline)
                except Unanswered as error:
                    failures.append(error.with_traceback(None))

    def _chunks(self, keys: np.ndarray, arrays: Weights) -> Iterator[tuple[slice, Weights, bool]]:
        """Spans of keys that fit a message, with their rows. The last has the dense tables."""
        for start in range(0, max(len(keys), 1), self._chunk_keys):
            span = slice(start, start + self._chunk_keys)
            last = span.stop >= len(keys)
            keyed = {name: array[span] for name, array in arrays.items() if name in self._keyed}
            yield span, arrays | keyed if last else keyed, last

    def _step(self) -> Generator[None, None, Frame]:
        """Send what waits. It pauses after each try, so that no other server is neglected."""
        content = write_frame(self._request, self._arrays)
        self._blank_step()
        failures: list[Unanswered] = []
        with self._first_cause():
            deadline = self._deadline(failures)
            while True:
                self._steps.send(content, deadline)
                yield
                try:
                    if (reply := self._steps.receive()) is not None:
                        return read_frame(ps_pb2.StepReply, reply)
                except Unanswered as error:
                    failures.append(error.with_traceback(None))
                    deadline = self._deadline(failures)

    def _blank_step(self) -> None:
        """The next message, which a push and a pull may both fill in."""
        self._request = ps_pb2.StepRequest(target=self._target)
        self._arrays: Weights = {}

    def _flush(self) -> None:
        if self._arrays:
            for _ in self._step():
                pass

    def pull(self, keys: np.ndarray, step: int, weights: Weights) -> Iterator[None]:
        for chunk, (span, targets, last) in enumerate(self._chunks(keys, weights)):
            self._arrays["pull.keys"] = keys[span]
            self._request.pull.step, self._request.pull.dense = step, last
            reply = yield from self._step()
            self.rows = reply.message.rows
            embedded = wire.read_embedded(reply, len(keys[span]))
            for name, target in targets.items():
                if name == EMBEDDING and embedded is not None:
                    rows = from_bytes(reply.arrays[name], "<f4", len(embedded), target.shape[1])
                    spread_rows(rows, embedded, target)
                    if step != EPOCH_END:
                        self._embedded[step, chunk] = embedded, np.array(reply.arrays[EMBEDDED])
                else:
                    target[:] = from_bytes(reply.arrays[name], "<f4", *target.shape)

    def push(self, push: Push) -> None:
        """Unless it is the epoch's last, a push waits to share a message with the next pull."""
        for chunk, (span, arrays, last) in enumerate(self._chunks(push.keys, push.gradients)):
            self._flush()
            if pulled := self._embedded.pop((push.step, chunk), None):
                embedded, bits = pulled
                arrays |= {EMBEDDING: arrays[EMBEDDING].take(embedded, axis=0), EMBEDDED: bits}
            self._arrays |= wire.keyed_arrays(push, span) | arrays
            wire.write_push(push, self._request.push, chunk, last)
        if push.next_step == EPOCH_END:
            self._flush()

    def take(self, worker: int, epoch: int, number: int) -> Window | None:
        request = ps_pb2.TakeRequest(worker=worker, epoch=epoch, number=number)
        reply = self._call(self._stub.Take, request)
        return Window(reply.owner, reply.position) if reply.HasField("owner") else None

    def report(self, worker: int, epoch: int, report: Report) -> None:
        message = wire.write_report(report, self.ticket.spec.workers)
        self._call(
            self._stub.Report, ps_pb2.ReportRequest(worker=worker, epoch=epoch, report=message)
        )

    def next_order(self, after_epoch: int) -> Order:
        request = ps_pb2.NextOrderRequest(after_epoch=after_epoch)
        return wire.from_message(self._call(self._stub.NextOrder, request), Order)

    def open(self, server_token: str, job_name: str = "", start_seconds: float = 0) -> None:
        ticket = self.ticket
        request = ps_pb2.OpenRequest(
            target=self._target,
            spec=wire.to_message(ticket.spec, ps_pb2.ShardSpec),
            job_token=ticket.token,
            lease_seconds=ticket.silence_seconds,
            job_name=job_name,
            start_seconds=start_seconds,
        )
        timeout_seconds = get_connect_timeout(ticket.spec, ticket.silence_seconds)
        channels.insist(self._stub.Open, request, server_token, self._name, timeout_seconds)

    def begin(self, order: Order) -> None:
        self._call(
            self._stub.Begin, ps_pb2.BeginRequest(order=wire.to_message(order, ps_pb2.Order))
        )

    def status(self, wait_seconds: float) -> Status:
        reply = self._call(self._stub.Watch, ps_pb2.WatchRequest(wait_seconds=wait_seconds))
        report = wire.read_report(reply.report) if reply.HasField("report") else None
        return Status(reply.rows, reply.steps, report)

    def hold(self, target: str) -> list[int]:
        return list(self._call(self._stub.Hold, ps_pb2.HoldRequest(folder=target)).clocks)

    def save(self, target: str, clocks: Sequence[int] = ()) -> Snapshot:
        request = ps_pb2.SaveRequest(folder=target, clocks=clocks)
        return wire.from_message(self._call(self._stub.Save, request), Snapshot)

    def load(self, loading: Loading) -> None:
        message = wire.to_message(loading, ps_pb2.Loading)
        self._call(self._stub.Load, ps_pb2.LoadRequest(loading=message))

    def heartbeat(self) -> dict[int, float]:
        """Tell the server that the caller lives, and learn how long each worker has been silent."""
        request = ps_pb2.HeartbeatRequest(target=self._target, worker=self.worker)
        token, patience = self.ticket.token, self.ticket.silence_seconds
        with self._first_cause():
            reply = channels.insist(self._stub.Heartbeat, request, token, self._name, patience)
        return dict(reply.silent_seconds)

    def _tell(self, method: Method, request: Any) -> None:
        """One try only: a server that misses it drops the job when its lease runs out."""
        with suppress(ShardfmError, Unanswered, ValueError):
            channels.call_once(method, request, self.ticket.token, self._name, deadline=2)

    def end(self, reason: str, lost: bool = False) -> None:
        request = ps_pb2.EndRequest(target=self._target, reason=reason[:2000], lost=lost)
        self._tell(self._stub.End, request)

    def close_job(self) -> None:
        """On a channel of its own, so that it also frees a server after `abandon`."""
        with self.ticket.open_channel(self._target.shard) as channel:
            close = ps_pb2_grpc.ParameterServerStub(channel).Close
            self._tell(close, ps_pb2.CloseRequest(target=self._target))

    def abandon(self, cause: ShardfmError) -> None:
        """Fail this process's calls to the server, those under way too."""
        self._cause = self._cause or (Lost if isinstance(cause, Lost) else JobEnded, str(cause))
        self._channel.close()
        self._steps.close()


@contextmanager
def connect(ticket: Ticket, worker: int | None = None) -> Iterator[list[RemoteShard]]:
    shards = [RemoteShard(ticket, number, worker) for number in range(len(ticket.addresses))]
    try:
        yield shards
    finally:
        for shard in shards:
            shard.abandon(JobEnded("the job has ended"))
