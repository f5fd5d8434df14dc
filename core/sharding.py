"""What the driver tells the servers about a training job, and what they save of it."""

from msgspec import Struct

from shardfm.core.modelfile.manifest import Part
from shardfm.core.rates import RateSchedule
from shardfm.core.specs import TableSpec
from shardfm.core.store import Places

ASYNCHRONOUS = -1


class ShardSpec(Struct, frozen=True):
    """All that a server needs to hold its share of a job."""

    tables: tuple[TableSpec, ...]
    workers: int
    shards: int
    seed: int = 0
    admission: int = 1  # sightings before a key gets its embedding
    memory_limit: int = 0  # bytes; 0 for none
    attempt: int = 0
    score_offset: float = 0.0  # what scoring will add to the bias that training sees
    staleness: int = 0  # the steps by which one worker may lead another, or ASYNCHRONOUS
    step_rates: RateSchedule | None = None  # if the rate changes within epochs
    idle_rows: int = 0  # A key that is missing from this many rows is evicted; 0 for never.
    idle_until: int = 0  # So is one that no step after this one has touched.


class Snapshot(Struct, frozen=True):
    """Tables as they stand after some step, in files."""

    folder: str
    parts: tuple[Part, ...]
    steps: int
    settled: int  # the step after which the embeddings owe weight decay
    marks: dict[int, int] = {}  # rows seen by step, for eviction
    places: Places | None = None  # within an epoch, from shard 0


class InitialRows(Struct, frozen=True):
    """Initial weights, as little-endian arrays, for keys that a snapshot may lack."""

    keys: bytes = b""  # uint64, ascending
    linear: bytes = b""  # float32 [key]
    embeddings: bytes = b""  # float32 [key, width]


class Loading(Struct, frozen=True):
    """How a snapshot becomes a job's first weights."""

    snapshot: Snapshot
    fresh_state: tuple[str, ...] = ()  # the tables whose saved optimizer state does not suit
    bias_shift: float = 0.0
    fm_copies: int = 0  # Above 0, each saved embedding is repeated this many times.
    initial_rows: InitialRows = InitialRows()
