"""A gRPC proxy on loopback that drops, delays and repeats the calls to one server."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc

from shardfm.ps.client import wire

FAULTS = ("drop request", "drop reply", "swallow", "delay", "repeat", "repeat late")
_FREQUENT = ("Step", "Watch", "Heartbeat")


class _Proxy(grpc.GenericRpcHandler):
    def __init__(self, channel, threads, seed, share):
        self._channel, self._threads, self._share = channel, threads, share
        self._random, self.done = random.Random(seed), Counter()

    def _fault(self, method):
        share = self._share if method.endswith(_FREQUENT) else 0.3  # Rare calls get theirs too.
        if self._random.random() < share:
            # A swallowed call costs its whole deadline, so only the first few are.
            fault = self._random.choice(FAULTS[: 3 if self.done["swallow"] < 2 else 2] + FAULTS[3:])
            self.done[fault] += 1
            return fault
        return None

    def service(self, call):
        metadata = [pair for pair in call.invocation_metadata if pair[0] == wire.TOKEN_KEY]

        def forward(request):
            return self._channel.unary_unary(call.method)(request, metadata=metadata, timeout=60)

        def repeat(request, seconds):
            time.sleep(seconds)
            with suppress(grpc.RpcError, ValueError):
                forward(request)

        def handle(request, context):
            fault = self._fault(call.method)
            if fault == "drop request":
                context.abort(grpc.StatusCode.UNAVAILABLE, fault)
            if fault == "swallow":
                time.sleep(min(context.time_remaining(), 30))
                context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, fault)
            if fault == "delay":
                time.sleep(self._random.uniform(0, 0.1))
            if fault in ("repeat", "repeat late"):
                self._threads.submit(repeat, request, self._random.random() * (fault != "repeat"))
            try:
                reply = forward(request)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())
            if fault == "drop reply":
                context.abort(grpc.StatusCode.UNAVAILABLE, fault)
            return reply

        # On the wire, a plain call is a stream of one request.
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: (handle(request, context) for request in requests)
        )


@contextmanager
def lossy_proxy(address, seed, share=0.03):
    """Gives the address to call instead, and a count of the faults so far."""
    with (
        ThreadPoolExecutor(200) as threads,
        grpc.insecure_channel(address, wire.GRPC_OPTIONS) as channel,
    ):
        proxy = _Proxy(channel, threads, seed, share)
        server = grpc.server(threads, [proxy], options=wire.GRPC_OPTIONS)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}", proxy.done
        finally:
            server.stop(0).wait()
