"""What this machine's two cores can do at most, and the share of it that each contest reached.

FIGURES is the JSON that `speed.py` wrote. Shares count only what any trainer of this
design must do, so they are low where work is bound by cache misses rather than by bandwidth.
"""

import argparse
import itertools
import json
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from common import print_table
from contenders import THREADS, warm
from log_files import add_data_argument, ensure_log_file
from reading import opened
from threadpoolctl import threadpool_limits

from shardfm.core.batch import make_batch

_BATCH_ROWS, _RANK, _ATTENTION = 15_625, 16, 8
_CHUNK = 1 << 22
# A key's weights are pulled, its gradient is written and read, and weights and state are updated.
_PASSES = 7


def rate(work: Callable[[], object], amount: float) -> float:
    """Of all threads together, at best."""
    seconds = []
    with ThreadPoolExecutor(THREADS) as threads, threadpool_limits(1):
        for _ in range(7):
            started = time.perf_counter()
            list(threads.map(lambda _: work(), range(THREADS)))
            seconds.append(time.perf_counter() - started)
    return THREADS * amount / min(seconds)


def _send_to_self(chunks: int) -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as outward,
        server.accept()[0] as inward,
        ThreadPoolExecutor(1) as sender,
    ):
        sent = sender.map(outward.sendall, itertools.repeat(bytes(_CHUNK), chunks))
        for buffer in itertools.repeat(bytearray(_CHUNK), chunks):
            inward.recv_into(buffer, _CHUNK, socket.MSG_WAITALL)
        list(sent)


def limits(text: Path) -> dict[str, float]:
    square, large = np.ones((2000, 2000), np.float32), np.ones(1 << 27, np.float32)
    return {
        "matrix products (GFLOP/s)": rate(partial(np.matmul, square, square), 2 * 2000**3),
        "reading memory (GB/s)": rate(large.max, large.nbytes),
        "reading a cached file (GB/s)": rate(partial(warm, text), text.stat().st_size),
        "TCP on loopback (GB/s)": rate(partial(_send_to_self, 64), 64 * _CHUNK),
    }


def _operations(*widths: int) -> int:
    return 6 * sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))


def demand(figure: dict, data: Path, keys: float, entries: float) -> tuple[int, float]:
    """Which limit a contest meets first, and how much of it a row needs."""
    work, fields = figure["work"], round(entries)
    operations = {
        "wide": _operations(fields * _RANK, 400, 400, 400, 1),
        "widedeep": _operations(fields * _RANK, 400, 400, 400, 1),
        "narrow": _operations(fields * _RANK, 128, 64, 1),
        "nfm": _operations(_RANK, 400, 400, 400, 1),
        "afm": _operations(_RANK, _ATTENTION + 2, 1) * fields * (fields - 1) // 2,
    }
    if work in operations:
        return 0, operations[work]
    if "text to" in figure["title"]:
        name = {"ffm": "train.libffm", "ftrl": "train-10m.libsvm"}.get(work, "train.libsvm")
        return 2, ensure_log_file(data, name).stat().st_size / figure["rows"]
    key_bytes = 4 * (1 + {"lr": 0, "fm": _RANK, "ffm": 4 * fields}[work])
    if "Spark" in figure["title"]:
        return 3, 2 * keys * (8 + key_bytes)
    return 1, 4 * entries + keys * (8 + _PASSES * key_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("figures", type=Path)
    given = parser.parse_args()
    train_path = ensure_log_file(given.data, "train.libsvm")
    with opened(train_path, "evaluate") as (_, source):
        batch = make_batch(source.read(0, _BATCH_ROWS).rows)
    each_row = len(batch.keys) / len(batch), len(batch.index) / len(batch)
    found, rows = list(limits(train_path).items()), {}
    for figure in json.loads(given.figures.read_text()):
        number, amount = demand(figure, given.data, *each_row)
        name, most = found[number]
        share = figure["ours"] * amount / most
        rows[figure["title"]] = [figure["title"], name, f"{most / 1e9:.1f}", f"{share:.0%}"]
    print_table(["Work", "Limit", "At most", "Our share"], rows.values())


if __name__ == "__main__":
    main()
