"""Who may call a server."""

import hmac
import os
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import grpc

from shardfm.core.errors import ShardfmError
from shardfm.ps.client import wire

HEALTH_METHOD = "/grpc.health.v1.Health/Check"


def server_token() -> str:
    """The secret of standalone servers. One read from a file often ends in a line break."""
    token = os.environ.get("SHARDFM_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):  # gRPC's own error would quote it.
        raise ShardfmError("SHARDFM_TOKEN must be one line of ASCII")
    return token


def hash_token(token: str) -> str:
    """What a driver sends in place of the server's `token` without TLS. Servers with TLS refuse
    it, and it does not give the key of their authority."""
    return hmac.new(token.encode(), b"shardfm plaintext token", "sha256").hexdigest()


def _has_token(metadata: Any, tokens: Iterable[str]) -> bool:
    offered = dict(metadata).get(wire.TOKEN_KEY, "").encode()
    return any(hmac.compare_digest(offered, token.encode()) for token in tokens)


def refuse(_: Any, context: Any) -> NoReturn:
    raise context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong or missing token (SHARDFM_TOKEN)")


def check_token(context: Any, *tokens: str) -> None:
    if not _has_token(context.invocation_metadata(), tokens):
        refuse(None, context)


class Doorman(grpc.ServerInterceptor):
    """Turns a stranger away before the request is read, so that it costs no memory."""

    def __init__(self, tokens: Callable[[], Iterable[str]]) -> None:
        self._tokens = tokens

    def intercept_service(self, continuation: Callable[[Any], Any], call: Any) -> Any:
        if _has_token(call.invocation_metadata, self._tokens()) or call.method == HEALTH_METHOD:
            return continuation(call)
        return grpc.stream_unary_rpc_method_handler(refuse)
