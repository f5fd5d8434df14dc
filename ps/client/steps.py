"""The stream that carries a worker's steps to one server. A call for each would cost far more."""

import queue
import time
from typing import Any

import grpc

from shardfm.ps.client import channels, wire

_SPARE = 0.25  # Deadlines are for whole streams, so each takes requests for this share of one.


class StepStream:
    """One request at a time. After a failure, the next opens another stream."""

    def __init__(self, channel: Any, token: str, who: str) -> None:
        self._open = channel.stream_stream(f"/{wire.SERVICE}/Step")
        self._metadata, self._who = ((wire.TOKEN_KEY, token),), who
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._replies: Any = None
        self._deadline = self._renewal = 0.0

    def send(self, request: bytes, deadline: float) -> None:
        if (now := time.monotonic()) >= self._renewal or deadline != self._deadline:
            self.close()
            self._requests, lifetime = queue.SimpleQueue(), deadline * (1 + _SPARE)
            requests = iter(self._requests.get, None)
            self._replies = self._open(requests, timeout=lifetime, metadata=self._metadata)
            self._deadline, self._renewal = deadline, now + deadline * _SPARE
        self._requests.put(request)

    def receive(self) -> bytes | None:
        """None means "not yet: send it again"."""
        try:
            return next(self._replies)
        except StopIteration:
            self.close()
            raise channels.Unanswered("the stream ended", timed_out=False) from None
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
            error.__traceback__ = None  # The call raises itself, a cycle that would keep messages.
        self.close()
        channels.raise_unless_early(code, details, self._who)
        return None

    def close(self) -> None:
        """This also frees the thread on which gRPC waits for requests."""
        self._renewal = 0.0
        self._requests.put(None)
