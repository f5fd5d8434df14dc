from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Target(_message.Message):
    __slots__ = ("job", "shard")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    job: str
    shard: int
    def __init__(self, job: _Optional[str] = ..., shard: _Optional[int] = ...) -> None: ...

class Announcement(_message.Message):
    __slots__ = ("shard", "address")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    shard: int
    address: str
    def __init__(self, shard: _Optional[int] = ..., address: _Optional[str] = ...) -> None: ...

class OptimizerSpec(_message.Message):
    __slots__ = ("name", "rate", "l1", "l2", "beta", "gamma")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    L1_FIELD_NUMBER: _ClassVar[int]
    L2_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    name: str
    rate: float
    l1: float
    l2: float
    beta: float
    gamma: float
    def __init__(self, name: _Optional[str] = ..., rate: _Optional[float] = ..., l1: _Optional[float] = ..., l2: _Optional[float] = ..., beta: _Optional[float] = ..., gamma: _Optional[float] = ...) -> None: ...

class TableSpec(_message.Message):
    __slots__ = ("name", "width", "optimizer", "dense_rows", "first_mean", "first_deviation", "frozen", "decay")
    NAME_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    DENSE_ROWS_FIELD_NUMBER: _ClassVar[int]
    FIRST_MEAN_FIELD_NUMBER: _ClassVar[int]
    FIRST_DEVIATION_FIELD_NUMBER: _ClassVar[int]
    FROZEN_FIELD_NUMBER: _ClassVar[int]
    DECAY_FIELD_NUMBER: _ClassVar[int]
    name: str
    width: int
    optimizer: OptimizerSpec
    dense_rows: int
    first_mean: float
    first_deviation: float
    frozen: bool
    decay: float
    def __init__(self, name: _Optional[str] = ..., width: _Optional[int] = ..., optimizer: _Optional[_Union[OptimizerSpec, _Mapping]] = ..., dense_rows: _Optional[int] = ..., first_mean: _Optional[float] = ..., first_deviation: _Optional[float] = ..., frozen: _Optional[bool] = ..., decay: _Optional[float] = ...) -> None: ...

class RateSchedule(_message.Message):
    __slots__ = ("name", "decay", "beta", "period", "start")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DECAY_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    PERIOD_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    name: str
    decay: float
    beta: float
    period: int
    start: int
    def __init__(self, name: _Optional[str] = ..., decay: _Optional[float] = ..., beta: _Optional[float] = ..., period: _Optional[int] = ..., start: _Optional[int] = ...) -> None: ...

class ShardSpec(_message.Message):
    __slots__ = ("tables", "workers", "shards", "seed", "admission", "memory_limit", "attempt", "score_offset", "staleness", "step_rates", "idle_rows", "idle_until")
    TABLES_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ADMISSION_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    SCORE_OFFSET_FIELD_NUMBER: _ClassVar[int]
    STALENESS_FIELD_NUMBER: _ClassVar[int]
    STEP_RATES_FIELD_NUMBER: _ClassVar[int]
    IDLE_ROWS_FIELD_NUMBER: _ClassVar[int]
    IDLE_UNTIL_FIELD_NUMBER: _ClassVar[int]
    tables: _containers.RepeatedCompositeFieldContainer[TableSpec]
    workers: int
    shards: int
    seed: int
    admission: int
    memory_limit: int
    attempt: int
    score_offset: float
    staleness: int
    step_rates: RateSchedule
    idle_rows: int
    idle_until: int
    def __init__(self, tables: _Optional[_Iterable[_Union[TableSpec, _Mapping]]] = ..., workers: _Optional[int] = ..., shards: _Optional[int] = ..., seed: _Optional[int] = ..., admission: _Optional[int] = ..., memory_limit: _Optional[int] = ..., attempt: _Optional[int] = ..., score_offset: _Optional[float] = ..., staleness: _Optional[int] = ..., step_rates: _Optional[_Union[RateSchedule, _Mapping]] = ..., idle_rows: _Optional[int] = ..., idle_until: _Optional[int] = ...) -> None: ...

class OpenRequest(_message.Message):
    __slots__ = ("target", "spec", "job_token", "lease_seconds", "job_name", "start_seconds")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    JOB_TOKEN_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    JOB_NAME_FIELD_NUMBER: _ClassVar[int]
    START_SECONDS_FIELD_NUMBER: _ClassVar[int]
    target: Target
    spec: ShardSpec
    job_token: str
    lease_seconds: float
    job_name: str
    start_seconds: float
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., spec: _Optional[_Union[ShardSpec, _Mapping]] = ..., job_token: _Optional[str] = ..., lease_seconds: _Optional[float] = ..., job_name: _Optional[str] = ..., start_seconds: _Optional[float] = ...) -> None: ...

class Place(_message.Message):
    __slots__ = ("window", "rows", "turn", "skipped", "sums")
    class SumsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    SUMS_FIELD_NUMBER: _ClassVar[int]
    window: int
    rows: int
    turn: int
    skipped: int
    sums: _containers.ScalarMap[str, float]
    def __init__(self, window: _Optional[int] = ..., rows: _Optional[int] = ..., turn: _Optional[int] = ..., skipped: _Optional[int] = ..., sums: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Places(_message.Message):
    __slots__ = ("by_worker", "takers")
    BY_WORKER_FIELD_NUMBER: _ClassVar[int]
    TAKERS_FIELD_NUMBER: _ClassVar[int]
    by_worker: _containers.RepeatedCompositeFieldContainer[Place]
    takers: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, by_worker: _Optional[_Iterable[_Union[Place, _Mapping]]] = ..., takers: _Optional[_Iterable[int]] = ...) -> None: ...

class Order(_message.Message):
    __slots__ = ("epoch", "rows_seen", "rate_scale", "count_keys", "last", "stop", "windows_each", "resume")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    ROWS_SEEN_FIELD_NUMBER: _ClassVar[int]
    RATE_SCALE_FIELD_NUMBER: _ClassVar[int]
    COUNT_KEYS_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_EACH_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    rows_seen: int
    rate_scale: float
    count_keys: bool
    last: bool
    stop: bool
    windows_each: int
    resume: Places
    def __init__(self, epoch: _Optional[int] = ..., rows_seen: _Optional[int] = ..., rate_scale: _Optional[float] = ..., count_keys: _Optional[bool] = ..., last: _Optional[bool] = ..., stop: _Optional[bool] = ..., windows_each: _Optional[int] = ..., resume: _Optional[_Union[Places, _Mapping]] = ...) -> None: ...

class BeginRequest(_message.Message):
    __slots__ = ("target", "order")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    target: Target
    order: Order
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., order: _Optional[_Union[Order, _Mapping]] = ...) -> None: ...

class NextOrderRequest(_message.Message):
    __slots__ = ("target", "after_epoch")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    AFTER_EPOCH_FIELD_NUMBER: _ClassVar[int]
    target: Target
    after_epoch: int
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., after_epoch: _Optional[int] = ...) -> None: ...

class Push(_message.Message):
    __slots__ = ("worker", "epoch", "step", "next_step", "attempt", "chunk", "rows", "weight", "place")
    WORKER_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    NEXT_STEP_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    worker: int
    epoch: int
    step: int
    next_step: int
    attempt: int
    chunk: int
    rows: int
    weight: float
    place: Place
    def __init__(self, worker: _Optional[int] = ..., epoch: _Optional[int] = ..., step: _Optional[int] = ..., next_step: _Optional[int] = ..., attempt: _Optional[int] = ..., chunk: _Optional[int] = ..., rows: _Optional[int] = ..., weight: _Optional[float] = ..., place: _Optional[_Union[Place, _Mapping]] = ...) -> None: ...

class Pull(_message.Message):
    __slots__ = ("step", "dense")
    STEP_FIELD_NUMBER: _ClassVar[int]
    DENSE_FIELD_NUMBER: _ClassVar[int]
    step: int
    dense: bool
    def __init__(self, step: _Optional[int] = ..., dense: _Optional[bool] = ...) -> None: ...

class StepRequest(_message.Message):
    __slots__ = ("target", "push", "pull", "names", "sizes")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    PUSH_FIELD_NUMBER: _ClassVar[int]
    PULL_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    target: Target
    push: Push
    pull: Pull
    names: _containers.RepeatedScalarFieldContainer[str]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., push: _Optional[_Union[Push, _Mapping]] = ..., pull: _Optional[_Union[Pull, _Mapping]] = ..., names: _Optional[_Iterable[str]] = ..., sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class StepReply(_message.Message):
    __slots__ = ("rows", "names", "sizes")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    rows: int
    names: _containers.RepeatedScalarFieldContainer[str]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, rows: _Optional[int] = ..., names: _Optional[_Iterable[str]] = ..., sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class TakeRequest(_message.Message):
    __slots__ = ("target", "worker", "epoch", "number")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    target: Target
    worker: int
    epoch: int
    number: int
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., worker: _Optional[int] = ..., epoch: _Optional[int] = ..., number: _Optional[int] = ...) -> None: ...

class TakeReply(_message.Message):
    __slots__ = ("owner", "position")
    OWNER_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    owner: int
    position: int
    def __init__(self, owner: _Optional[int] = ..., position: _Optional[int] = ...) -> None: ...

class Tally(_message.Message):
    __slots__ = ("sums", "shift", "bins", "negatives", "positives", "group_records", "max_group_hash", "is_group_estimate")
    class SumsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    SUMS_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    BINS_FIELD_NUMBER: _ClassVar[int]
    NEGATIVES_FIELD_NUMBER: _ClassVar[int]
    POSITIVES_FIELD_NUMBER: _ClassVar[int]
    GROUP_RECORDS_FIELD_NUMBER: _ClassVar[int]
    MAX_GROUP_HASH_FIELD_NUMBER: _ClassVar[int]
    IS_GROUP_ESTIMATE_FIELD_NUMBER: _ClassVar[int]
    sums: _containers.ScalarMap[str, float]
    shift: int
    bins: bytes
    negatives: bytes
    positives: bytes
    group_records: bytes
    max_group_hash: int
    is_group_estimate: bool
    def __init__(self, sums: _Optional[_Mapping[str, float]] = ..., shift: _Optional[int] = ..., bins: _Optional[bytes] = ..., negatives: _Optional[bytes] = ..., positives: _Optional[bytes] = ..., group_records: _Optional[bytes] = ..., max_group_hash: _Optional[int] = ..., is_group_estimate: _Optional[bool] = ...) -> None: ...

class EpochReport(_message.Message):
    __slots__ = ("training", "validation")
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    training: Tally
    validation: Tally
    def __init__(self, training: _Optional[_Union[Tally, _Mapping]] = ..., validation: _Optional[_Union[Tally, _Mapping]] = ...) -> None: ...

class ReportRequest(_message.Message):
    __slots__ = ("target", "worker", "epoch", "report")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    target: Target
    worker: int
    epoch: int
    report: EpochReport
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., worker: _Optional[int] = ..., epoch: _Optional[int] = ..., report: _Optional[_Union[EpochReport, _Mapping]] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("target", "wait_seconds")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    target: Target
    wait_seconds: float
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class WatchReply(_message.Message):
    __slots__ = ("rows", "steps", "report")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    rows: int
    steps: int
    report: EpochReport
    def __init__(self, rows: _Optional[int] = ..., steps: _Optional[int] = ..., report: _Optional[_Union[EpochReport, _Mapping]] = ...) -> None: ...

class HoldRequest(_message.Message):
    __slots__ = ("target", "folder")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    target: Target
    folder: str
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., folder: _Optional[str] = ...) -> None: ...

class HoldReply(_message.Message):
    __slots__ = ("clocks",)
    CLOCKS_FIELD_NUMBER: _ClassVar[int]
    clocks: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, clocks: _Optional[_Iterable[int]] = ...) -> None: ...

class SaveRequest(_message.Message):
    __slots__ = ("target", "folder", "clocks")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    CLOCKS_FIELD_NUMBER: _ClassVar[int]
    target: Target
    folder: str
    clocks: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., folder: _Optional[str] = ..., clocks: _Optional[_Iterable[int]] = ...) -> None: ...

class ArrayFile(_message.Message):
    __slots__ = ("path", "dtype", "shape", "size", "xxh3")
    PATH_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    XXH3_FIELD_NUMBER: _ClassVar[int]
    path: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    size: int
    xxh3: str
    def __init__(self, path: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., size: _Optional[int] = ..., xxh3: _Optional[str] = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("table", "first_key", "last_key", "arrays")
    class ArraysEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: ArrayFile
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[ArrayFile, _Mapping]] = ...) -> None: ...
    TABLE_FIELD_NUMBER: _ClassVar[int]
    FIRST_KEY_FIELD_NUMBER: _ClassVar[int]
    LAST_KEY_FIELD_NUMBER: _ClassVar[int]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    table: str
    first_key: int
    last_key: int
    arrays: _containers.MessageMap[str, ArrayFile]
    def __init__(self, table: _Optional[str] = ..., first_key: _Optional[int] = ..., last_key: _Optional[int] = ..., arrays: _Optional[_Mapping[str, ArrayFile]] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("folder", "parts", "steps", "settled", "marks", "places")
    class MarksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    folder: str
    parts: _containers.RepeatedCompositeFieldContainer[Part]
    steps: int
    settled: int
    marks: _containers.ScalarMap[int, int]
    places: Places
    def __init__(self, folder: _Optional[str] = ..., parts: _Optional[_Iterable[_Union[Part, _Mapping]]] = ..., steps: _Optional[int] = ..., settled: _Optional[int] = ..., marks: _Optional[_Mapping[int, int]] = ..., places: _Optional[_Union[Places, _Mapping]] = ...) -> None: ...

class InitialRows(_message.Message):
    __slots__ = ("keys", "linear", "embeddings")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    LINEAR_FIELD_NUMBER: _ClassVar[int]
    EMBEDDINGS_FIELD_NUMBER: _ClassVar[int]
    keys: bytes
    linear: bytes
    embeddings: bytes
    def __init__(self, keys: _Optional[bytes] = ..., linear: _Optional[bytes] = ..., embeddings: _Optional[bytes] = ...) -> None: ...

class Loading(_message.Message):
    __slots__ = ("snapshot", "fresh_state", "bias_shift", "fm_copies", "initial_rows")
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    FRESH_STATE_FIELD_NUMBER: _ClassVar[int]
    BIAS_SHIFT_FIELD_NUMBER: _ClassVar[int]
    FM_COPIES_FIELD_NUMBER: _ClassVar[int]
    INITIAL_ROWS_FIELD_NUMBER: _ClassVar[int]
    snapshot: Snapshot
    fresh_state: _containers.RepeatedScalarFieldContainer[str]
    bias_shift: float
    fm_copies: int
    initial_rows: InitialRows
    def __init__(self, snapshot: _Optional[_Union[Snapshot, _Mapping]] = ..., fresh_state: _Optional[_Iterable[str]] = ..., bias_shift: _Optional[float] = ..., fm_copies: _Optional[int] = ..., initial_rows: _Optional[_Union[InitialRows, _Mapping]] = ...) -> None: ...

class LoadRequest(_message.Message):
    __slots__ = ("target", "loading")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    LOADING_FIELD_NUMBER: _ClassVar[int]
    target: Target
    loading: Loading
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., loading: _Optional[_Union[Loading, _Mapping]] = ...) -> None: ...

class HeartbeatRequest(_message.Message):
    __slots__ = ("target", "worker")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    target: Target
    worker: int
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., worker: _Optional[int] = ...) -> None: ...

class HeartbeatReply(_message.Message):
    __slots__ = ("silent_seconds",)
    class SilentSecondsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: float
        def __init__(self, key: _Optional[int] = ..., value: _Optional[float] = ...) -> None: ...
    SILENT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    silent_seconds: _containers.ScalarMap[int, float]
    def __init__(self, silent_seconds: _Optional[_Mapping[int, float]] = ...) -> None: ...

class EndRequest(_message.Message):
    __slots__ = ("target", "reason", "lost")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    target: Target
    reason: str
    lost: bool
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., reason: _Optional[str] = ..., lost: _Optional[bool] = ...) -> None: ...

class CloseRequest(_message.Message):
    __slots__ = ("target",)
    TARGET_FIELD_NUMBER: _ClassVar[int]
    target: Target
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ...) -> None: ...
