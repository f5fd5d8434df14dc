"""Measuring the CPU and bytes of a synchronous step over gRPC. It needs `ss`, from iproute2."""

import os
import re
import subprocess
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from generated_log import FIELDS, ClickLog
from scale_jobs import FM, cpu_seconds, job, manifest_of, peak_bytes, workers_and_servers

from shardfm.worker.schedule import MIN_WORKER_ROWS, default_ceiling

_CORES = sorted(os.sched_getaffinity(0))
_BEST_OF_THREE = {"ml.epoch.num": 4}


@dataclass(frozen=True)
class Step:
    workers: int
    servers: int
    rows: float
    worker: float  # CPU seconds of each
    server: float  # CPU seconds of each
    wire: float  # bytes between them, both ways
    driver: float = 0.0  # CPU seconds
    driver_wire: float = 0.0
    worker_peak: int = 0  # bytes


def _socket_bytes() -> Counter[int]:
    """All that the open TCP sockets of each process have sent and received."""
    listing = subprocess.run(["ss", "-tinpHO"], capture_output=True, text=True, check=True).stdout
    totals: Counter[int] = Counter()
    for line in listing.splitlines():
        if owner := re.search(r"pid=(\d+)", line):
            counts = re.findall(r"bytes_(?:sent|received):(\d+)", line)
            totals[int(owner[1])] += sum(map(int, counts))
    return totals


def _place(processes: Iterable[psutil.Process], cores: Iterable[int]) -> None:
    for process in processes:
        for thread in process.threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)


def _distinct_keys(rows: int) -> int:
    return len(np.unique(ClickLog(rows).read(0, rows).rows.keys))


@dataclass
class StepMeter:
    """Jobs go on from a trained model, so that batches are full and tables filled at once."""

    model: Path
    servers: Mapping[str, psutil.Process]  # by address
    rows: int  # of each worker in an epoch, and more with under 8 workers

    def whole(self, workers: int, servers: int, options: Mapping[str, object]) -> Step:
        """Of a whole job, whose processes crowd this machine's cores."""
        ceiling = {"ml.batch.size": default_ceiling(10**9, FIELDS, workers)}
        return self._measure(workers, servers, self.rows * max(workers, 8), {**ceiling, **options})

    def apart(self, workers: int, servers: int) -> Step:
        """Of one worker and one server of such a job, each measured on a core of its own.

        A worker's cost does not depend on the other workers, so it runs without them. A server
        sees only its share of each batch, so it runs alone, under batches with that many keys.
        """
        _place([psutil.Process()], _CORES[:1])
        _place(self.servers.values(), _CORES[1:] or _CORES)
        each = default_ceiling(10**9, FIELDS, workers) // workers
        lone = self._measure(1, servers, 8 * self.rows, {"ml.batch.size": each} | _BEST_OF_THREE)
        share = _distinct_keys(round(lone.rows)) / servers
        small = bisect_left(range(round(lone.rows)), share, key=_distinct_keys)
        total = max(small, MIN_WORKER_ROWS) * workers
        steps = min(self.rows // 1000, max(12, 4 * self.rows // total))
        served = self._measure(workers, 1, steps * total, {"ml.batch.size": total} | _BEST_OF_THREE)
        _place([psutil.Process(), *self.servers.values()], _CORES)
        wire = lone.wire * workers
        server = served.server * wire / servers / served.wire  # Its batches came out a little off.
        return Step(workers, servers, lone.rows * workers, lone.worker, server, wire)

    def _measure(
        self, workers: int, servers: int, rows: int, options: Mapping[str, object]
    ) -> Step:
        """The mean step of the cheapest epoch. The first starts up and caches the batches."""
        addresses, saved = list(self.servers)[:servers], self.model.with_name("next")
        roles, starts, ends = [], [], []  # The measuring itself falls between an end and a start.

        def mark() -> None:
            if not roles:
                serving = [self.servers[address] for address in addresses]
                roles.extend([workers_and_servers()[0], serving, [psutil.Process()]])
            cpu, sent = [sum(map(cpu_seconds, role)) for role in roles], _socket_bytes()
            wire = [sum(sent[process.pid] for process in role) for role in roles]
            ends.append([cpu, wire])
            starts.append([[sum(map(cpu_seconds, role)) for role in roles], wire])

        given = {
            **FM,
            "angel.load.model.path": self.model,
            "angel.save.model.path": saved,
            "angel.workergroup.number": workers,
            "shardfm.ps.addresses": ",".join(addresses),
            "ml.epoch.num": 2,
            "angel.ps.backup.auto.enable": "false",
            **options,
        }
        job("inctrain", ClickLog(rows, start=1 << 32), given, after_epoch=mark)
        steps = manifest_of(saved).progress.steps - manifest_of(self.model).progress.steps
        steps /= len(ends)
        cpu, wire = np.subtract(ends[1:], starts[:-1]).min(axis=0) / steps
        costs = cpu[0] / workers, cpu[1] / servers, wire[1], cpu[2], wire[2]
        return Step(workers, servers, rows / steps, *costs, max(map(peak_bytes, roles[0])))
