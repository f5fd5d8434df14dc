"""Noticing a process that has fallen silent."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from shardfm.core.errors import Lost, ShardfmError
from shardfm.ps.client.remote import RemoteShard


@contextmanager
def heartbeats(shards: list[RemoteShard]) -> Iterator[None]:
    """Keep in touch, and fail all calls with the name of any server or worker that falls silent.

    The driver calls every server; a worker calls only server 0.
    """
    done, silence = threading.Event(), shards[0].ticket.silence_seconds

    def beat(shard: RemoteShard) -> None:
        try:
            while not done.is_set():
                for number, seconds in shard.heartbeat().items():
                    if seconds > silence:
                        raise Lost(f"worker {number} has been silent for {seconds:.0f} s")
                done.wait(min(silence / 5, 2))
        except ShardfmError as error:
            if not done.is_set():
                for other in shards:
                    other.abandon(error)

    for shard in shards if shards[0].worker is None else shards[:1]:
        threading.Thread(target=beat, args=(shard,), name="shardfm-heartbeat", daemon=True).start()
    try:
        yield
    finally:
        done.set()
