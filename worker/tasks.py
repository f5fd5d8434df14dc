"""How any task of ours runs inside Spark."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from threadpoolctl import threadpool_limits

from shardfm.core.errors import Lost, ShardfmError, describe
from shardfm.core.memory import reuse_freed_memory


def run_partition(
    function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], numbers: Iterable[int]
) -> Iterator[Any]:
    """Yield each task's result. A user's error is yielded too, so that Spark does not retry it."""
    numbers = list(numbers)  # Spark ends a process that leaves its input unread.
    reuse_freed_memory()
    try:
        with threadpool_limits(1):
            for number in numbers:
                yield function(*tasks[number])
    except (ShardfmError, FileNotFoundError, PermissionError) as error:
        yield (Lost if isinstance(error, Lost) else ShardfmError)(describe(error))
