"""Running a plan to its end, with new workers and servers whenever one is lost."""

import dataclasses

from msgspec.structs import replace

from shardfm.core.errors import Lost, ShardfmError
from shardfm.core.sharding import Loading
from shardfm.core.storage import Location
from shardfm.driver.launchers.base import Launcher
from shardfm.driver.training.epochs import EpochLoop
from shardfm.driver.training.standing import Standing
from shardfm.ps.client.protocol import on_all


def _attempt(launcher: Launcher, loop: EpochLoop, first: Loading | None, number: int) -> Standing:
    keeper = loop.keeper
    if keeper.safe.finished:
        return keeper.safe
    loading = Loading(keeper.safe.weights) if keeper.safe.weights else first
    folders = keeper.folders + ([Location.of(loading.snapshot.folder)] if loading else [])
    plan = dataclasses.replace(loop.plan, servers=replace(loop.plan.servers, attempt=number))
    with launcher.training(plan, folders) as shards:
        keeper.check_servers_can_write(shards)
        if loading:
            on_all(shards, lambda shard: shard.load(loading))
        return loop.run(shards)


def run_attempts(launcher: Launcher, loop: EpochLoop, first: Loading | None) -> Standing:
    """`first` has the weights that the run begins with, if they are not new."""
    number, most = 0, loop.options.attempts
    while True:
        try:
            return _attempt(launcher, loop, first, number)
        except Lost as error:
            number += 1
            if number == most:
                raise ShardfmError(
                    f"{error}. That was attempt {number} of {most} (angel.worker.max-attempts)"
                ) from None
            loop.console.note(f"Attempt {number} of {most} failed: {error}")
            loop.console.note(f"Going on from {loop.keeper.safe.place}")
