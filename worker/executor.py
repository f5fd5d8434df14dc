"""A worker's entry point on a Spark executor, and its connection to remote servers anywhere."""

from shardfm.ps.client.channels import gentle_wakeups
from shardfm.ps.client.heartbeats import heartbeats
from shardfm.ps.client.protocol import end_all
from shardfm.ps.client.remote import RemoteShard, Ticket, connect
from shardfm.ps.client.store import ShardedStore
from shardfm.worker.feed import Feed
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.trainer import Worker, feeds, run_workers


def run_remote_worker(
    plan: TrainingPlan, number: int, feed: Feed, shards: list[RemoteShard]
) -> None:
    with gentle_wakeups(), heartbeats(shards):
        store = ShardedStore(shards, plan.servers.tables, number)
        try:
            run_workers([Worker(plan, number, feed, store)], shards[0])
        except BaseException as error:
            end_all(shards, error)  # The others would wait for this worker's push.
            raise


def run_on_executor(plan: TrainingPlan, ticket: Ticket, number: int) -> None:
    with feeds(plan, [number], threads=1) as (feed,), connect(ticket, number) as shards:
        run_remote_worker(plan, number, feed, shards)
