"""Checks on what arrives by gRPC. Kernels trust their arguments, so nothing skips these."""

import math
import re

import numpy as np

from shardfm.core.features.faults import MAX_FIELDS
from shardfm.core.keys import KEY_SPACE
from shardfm.core.sharding import ASYNCHRONOUS, Loading, ShardSpec
from shardfm.core.specs import EMBEDDING, LINEAR
from shardfm.core.store import EPOCH_END, Order, Push
from shardfm.ps.client.wire import MAX_MESSAGE_BYTES
from shardfm.ps.optimizers import OPTIMIZERS
from shardfm.ps.shard import Shard

MAX_PROCESSES = 100_000
MAX_WIDTH = 1 << 16
_MAX_TABLES = 10_000


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def check_spec(spec: ShardSpec, number: int) -> None:
    require(len(spec.tables) <= _MAX_TABLES, "too many tables")
    require(0 < spec.workers <= MAX_PROCESSES, "the worker count is out of range")
    require(number < spec.shards <= MAX_PROCESSES, "the shard number is out of range")
    require(spec.staleness >= ASYNCHRONOUS, "the staleness is out of range")
    if rates := spec.step_rates:
        require(rates.period and rates.decay >= 0 <= rates.beta < 1, "the schedule is out of range")
    require(len({table.name for table in spec.tables}) == len(spec.tables), "a table is repeated")
    keyed = {table.name for table in spec.tables if not table.dense_rows}
    special = {table.name for table in spec.tables} & {LINEAR, EMBEDDING}
    require(LINEAR in keyed and keyed == special, "the keyed tables are not ours")
    for table in spec.tables:
        require(re.fullmatch(r"\w+", table.name, re.ASCII), "a table's name is not a word")
        require(0 < table.width <= MAX_WIDTH, "a table's width is out of range")
        require(table.name != LINEAR or table.width == 1, "the linear table is too wide")
        require(0 <= table.decay < math.inf, "a table's decay is out of range")
        require(table.optimizer.name in OPTIMIZERS, "an optimizer is unknown")
    dense_bytes = sum(4 * table.dense_rows * table.width for table in spec.tables)
    require(dense_bytes < MAX_MESSAGE_BYTES // 2, "the dense tables are too large")


def check_worker(shard: Shard, worker: int) -> None:
    require(worker < shard.spec.workers, "no such worker")


def check_order(shard: Shard, order: Order) -> None:
    require(0 <= order.rate_scale < math.inf, "the rate is out of range")
    if order.resume:
        require(len(order.resume.by_worker) == shard.spec.workers, "each worker has one place")
        check_worker(shard, max(order.resume.takers, default=0))
        rows = sum(abs(place.sums.get("rows", 0)) for place in order.resume.by_worker)
        require(rows < 2**63, "the places are out of range")


def check_loading(loading: Loading) -> None:
    require(loading.fm_copies <= MAX_FIELDS, "too many copies of each embedding")
    rows = loading.initial_rows
    keys, weights = (
        np.frombuffer(rows.keys, "<u8"),
        np.frombuffer(rows.linear + rows.embeddings, "<f4"),
    )
    require(bool((keys[1:] > keys[:-1]).all()), "initial_rows.keys are not ascending")
    require(bool(np.isfinite(weights).all()), "initial_rows has a weight that is not finite")
    require(math.isfinite(loading.bias_shift), "the shift of the bias is not finite")
    require(
        loading.snapshot.settled <= loading.snapshot.steps < 2**32, "the steps are out of range"
    )


def check_keys(shard: Shard, keys: np.ndarray) -> None:
    if not len(keys):
        return
    require(not np.count_nonzero(keys[1:] <= keys[:-1]), "keys must ascend")
    for key in (keys.item(0), keys.item(-1)):
        require(
            key * shard.spec.shards // KEY_SPACE == shard.number, "a key belongs to another shard"
        )
    require(
        len(keys) * shard.table.key_bytes < MAX_MESSAGE_BYTES // 2, "too many keys for one message"
    )


def check_push(shard: Shard, push: Push) -> None:
    check_keys(shard, push.keys)
    check_worker(shard, push.worker)
    require(push.rows < 2**32, "too many rows")
    require(push.step <= push.next_step <= EPOCH_END > push.step, "the steps are out of order")
    require(math.isfinite(push.weight) and push.weight >= 0, "the weight is out of range")
    if len(push.exposures):
        require(len(push.exposures) == len(push.keys), "the exposures do not match the keys")
        require(np.isfinite(push.exposures).all(), "an exposure is not finite")
    for name in shard.table.stores:
        dense = shard.table.dense_keys.get(name)
        rows = len(push.keys if dense is None else dense)
        if name == EMBEDDING and push.embedded is not None:
            rows = len(push.embedded)
        needed = len(push.keys) if dense is None else push.weight
        if needed or name in push.gradients:
            found = push.gradients.get(name)
            require(
                found is not None and len(found) == rows, f"the {name} gradient's size is wrong"
            )
