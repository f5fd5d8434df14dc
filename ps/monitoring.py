"""A server's Prometheus metrics. They are read when scraped, so steps pay nothing for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shardfm.core.errors import ShardfmError
from shardfm.core.specs import EMBEDDING
from shardfm.ps.service import Service
from shardfm.ps.shard import Shard

_Reading = tuple[str, Callable[[Shard], float]]

_GAUGES: dict[str, _Reading] = {
    "keys": ("Keys held", lambda shard: len(shard.table.index)),
    "embeddings": (
        "Keys with an embedding",
        lambda shard: len(shard.table.stores.get(EMBEDDING, ())),
    ),
    "memory_bytes": ("Memory of the tables", lambda shard: shard.table.used_bytes),
    "memory_limit_bytes": ("Where the job would fail", lambda shard: shard.spec.memory_limit),
}
_COUNTERS: dict[str, _Reading] = {
    "rows": ("Rows trained on; every shard counts all of them", lambda shard: shard.total_rows),
    "steps": ("Updates since the model began", lambda shard: shard.table.steps),
    "wait_seconds": ("Time that calls waited for other workers", lambda s: s.waited_seconds),
}


class _Jobs(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        jobs = list(self._service.jobs.items())
        yield GaugeMetricFamily("shardfm_jobs", "Shards of jobs held", len(jobs))
        for kind, readings in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, (meaning, read) in readings.items():
                metric = kind(f"shardfm_{name}", meaning, labels=("job_name", "job_id", "shard"))
                for (job_id, number), job in jobs:
                    metric.add_metric((job.name, job_id, str(number)), read(job.shard))
                yield metric


@contextmanager
def exporting(service: Service, host: str, port: int) -> Iterator[int]:
    """Serve /metrics until the block ends, and give the port that was bound."""
    registry = CollectorRegistry()
    registry.register(_Jobs(service))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, OverflowError) as error:
        raise ShardfmError(f"cannot serve metrics on port {port} of {host}: {error}") from None
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()
