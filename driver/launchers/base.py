"""What a job needs of a launcher."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from shardfm.core.storage import Location
from shardfm.ps.client.protocol import ShardLike
from shardfm.worker.plan import TrainingPlan


class Launcher(Protocol):
    name: str
    shares_disk: bool  # Tasks see this machine's temporary folder.
    clustered: bool  # Workers and servers are in different processes.

    def layout(self) -> tuple[int, int]:
        """The number of workers and of servers."""

    def server_memory(self) -> int:
        """The limit of one server's tables in bytes, or 0 to leave it to the server."""

    def spread(
        self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]
    ) -> Iterable[Any]:
        """Call `function(*task)` for each task, and give the results in order."""

    def fetch(self, path: str, as_table: bool, staging: Location) -> Sequence[Any]:
        """Stage what only Hadoop can open: Parquet as `StagedTable`s, text as `InputFile`s."""

    def stage_frame(self, frame: Any, staging: Location) -> Sequence[Any]:
        """A Spark DataFrame as `StagedTable`s."""

    def training(
        self, plan: TrainingPlan, folders: list[Location]
    ) -> AbstractContextManager[Sequence[ShardLike]]:
        """Start servers that may use `folders`, and workers that wait for their first order."""
