"""Options for workers, servers and their failures."""

from dataclasses import dataclass

from shardfm.driver.options import kinds
from shardfm.driver.options.entry import also, option
from shardfm.driver.options.kinds import flag, text, whole


# fmt: off
@dataclass(frozen=True)
class ClusterOptions:
    worker_groups: int | None = option("angel.workergroup.number", whole(1, 10_000), None,
        "workers", otherwise="one a core, or the Spark slots that servers leave", common=True)
    worker_tasks: int = option("angel.worker.task.number", whole(1, 1000), 1,
        "multiplies the number of workers")
    servers: int | None = option("angel.ps.number", whole(1, 10_000), None,
        "parameter servers", otherwise="one a core; on Spark, three for four workers, up to 32",
        common=True)
    staleness: int = option("angel.staleness", whole(-1, 1_000_000), 0,
        "0 is synchronous; N lets a worker lead the slowest by N steps; -1 is asynchronous")
    addresses: tuple[str, ...] = option("shardfm.ps.addresses", kinds.names, (),
        "host:port of running `shardfm server`s, as a comma list; their secret is read from "
        "SHARDFM_TOKEN")
    bind_host: str = option("shardfm.ps.bind.host", text, "",
        "where servers inside Spark listen", otherwise="the address that faces the driver")
    advertised_host: str = option("shardfm.ps.advertised.host", text, "",
        "the name by which others reach those servers", otherwise="the same address")
    tls: bool | None = option("shardfm.tls", flag, None,
        "require TLS to the servers; false also needs `shardfm server --no-tls` beyond loopback",
        otherwise="true wherever an address is not loopback")
    tls_roots: str | None = option("shardfm.tls.ca.path", text, None,
        "a PEM file that vouches for standalone servers; it implies shardfm.tls",
        otherwise="the authority derived from SHARDFM_TOKEN, and the public ones")
    metrics_port: int | None = option("shardfm.ps.metrics.port", whole(1, 65_535), None,
        "server n inside Spark serves Prometheus metrics on this port plus n")
    checkpoints: bool | None = option("angel.ps.backup.auto.enable", flag, None,
        "write checkpoints, and go on from the last one",
        otherwise="true on Spark, with shardfm.ps.addresses, or if either of the next two is given")
    checkpoint_path: str | None = option("shardfm.checkpoint.path", text, None,
        "the folder for this job's checkpoints", otherwise="<save path>.checkpoints")
    checkpoint_ms: int = option("angel.ps.backup.interval.ms", whole(1), 300_000,
        "the training time between checkpoints; each epoch's end has one too")
    attempts: int = option("angel.worker.max-attempts", whole(1, 10_000), 10,
        "the job fails once it has lost a worker or a server this many times",
        aliases=also("angel.ps.max-attempts"))
    silence_ms: int = option("shardfm.silence.timeout.ms", whole(500, 86_400_000), 60_000,
        "a server, worker or driver that is silent for this long counts as lost")

    @property
    def workers(self) -> int | None:
        """The number asked for, if any."""
        if self.worker_groups is None and self.worker_tasks == 1:
            return None
        return (self.worker_groups or 1) * self.worker_tasks
# fmt: on
