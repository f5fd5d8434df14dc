"""Our types as protobuf messages, and the gRPC settings that both ends must agree on."""

from collections import defaultdict

import msgspec
import numpy as np
from google.protobuf import json_format
from google.protobuf.message import Message

from shardfm.core.auc import ScoreHistogram
from shardfm.core.group_auc import RECORD_DTYPE, GroupScores
from shardfm.core.metrics import Report, Tally
from shardfm.core.store import EMBEDDED, Place, Push, Weights
from shardfm.proto import ps_pb2
from shardfm.proto.arrays import Frame, from_bytes, to_bytes

SERVICE = "shardfm.ParameterServer"
TOKEN_KEY = "shardfm-token"
MAX_MESSAGE_BYTES = 256 << 20
CHUNK_BYTES = 16 << 20

GRPC_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # Otherwise two servers can bind one port and split its calls.
    ("grpc.enable_http_proxy", 0),  # `http_proxy` would be honoured even for loopback.
    ("grpc.enable_retries", 0),  # We retry ourselves; gRPC's way keeps a copy of each message.
    # Messages are megabytes long, and the defaults would cut them into 16 KiB frames.
    ("grpc.http2.max_frame_size", 2**24 - 1),
    ("grpc.http2.lookahead_bytes", 2 * CHUNK_BYTES),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.experimental.tcp_read_chunk_size", 2 << 20),
    ("grpc.experimental.tcp_min_read_chunk_size", 1 << 20),
    ("grpc.experimental.tcp_max_read_chunk_size", 8 << 20),
    # After a partition, TCP's own retries can be half a minute apart. Redialling is quicker.
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.min_reconnect_backoff_ms", 5000),  # the time-out of one try to connect
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


def to_message[M: Message](value: msgspec.Struct, kind: type[M]) -> M:
    """For specs whose message has the same fields."""
    return json_format.ParseDict(msgspec.json.decode(msgspec.json.encode(value)), kind())


def from_message[T](message: Message, kind: type[T]) -> T:
    fields = json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return msgspec.convert(fields, kind, strict=False)  # 64-bit integers come as text.


def write_push(push: Push, message: ps_pb2.Push, chunk: int, last: bool) -> None:
    """Only a push's last chunk counts its rows and moves its worker's clock."""
    message.worker, message.epoch, message.attempt = push.worker, push.epoch, push.attempt
    message.step, message.next_step, message.chunk = push.step, push.step, chunk
    if last:
        message.next_step, message.rows, message.weight = push.next_step, push.rows, push.weight
        if push.place is not None:
            message.place.CopyFrom(ps_pb2.Place(**msgspec.structs.asdict(push.place)))


def keyed_arrays(push: Push, span: slice) -> Weights:
    return {
        "push.keys": push.keys[span],
        "push.counts": push.counts[span],
        "push.exposures": push.exposures[span],
    }


def read_embedded(frame: Frame, keys: int) -> np.ndarray | None:
    """The positions of the keys that the frame has embedding rows for, if it says."""
    if EMBEDDED not in frame.arrays:
        return None
    bits = from_bytes(frame.arrays[EMBEDDED], "u1", -(-keys // 8))
    return np.unpackbits(bits, count=keys).view(bool).nonzero()[0]


def _read_place(place: ps_pb2.Place) -> Place:
    return Place(place.window, place.rows, place.turn, place.skipped, dict(place.sums))


def read_push(frame: Frame, widths: dict[str, int]) -> Push:
    message, arrays = frame.message.push, frame.arrays
    keys = from_bytes(arrays["push.keys"], "<u8")
    return Push(
        worker=message.worker,
        epoch=message.epoch,
        step=message.step,
        next_step=message.next_step,
        attempt=message.attempt,
        chunk=message.chunk,
        rows=message.rows,
        weight=message.weight,
        keys=keys,
        counts=from_bytes(arrays["push.counts"], "<u4", len(keys)),
        exposures=from_bytes(arrays["push.exposures"], "<f4"),
        gradients={
            name: from_bytes(arrays[name], "<f4").reshape(-1, width)
            for name, width in widths.items()
            if name in arrays
        },
        embedded=read_embedded(frame, len(keys)),
        place=_read_place(message.place) if message.HasField("place") else None,
    )


def write_report(report: Report, worker_count: int = 1) -> ps_pb2.EpochReport:
    def write(tally: Tally) -> ps_pb2.Tally:
        histogram = tally.histogram
        histogram.compact()
        group_records = tally.groups.compact(worker_count)
        return ps_pb2.Tally(
            sums=tally.sums,
            shift=histogram.shift,
            bins=to_bytes(histogram.bins),
            negatives=to_bytes(histogram.negatives),
            positives=to_bytes(histogram.positives),
            group_records=group_records.tobytes(),
            max_group_hash=tally.groups.max_hash,
            is_group_estimate=tally.groups.is_estimate,
        )

    return ps_pb2.EpochReport(training=write(report.training), validation=write(report.validation))


def read_report(message: ps_pb2.EpochReport) -> Report:
    def read(tally: ps_pb2.Tally) -> Tally:
        bins = from_bytes(tally.bins, "<u4")
        weights = [
            from_bytes(side, "<f8", len(bins)) for side in (tally.negatives, tally.positives)
        ]
        histogram = ScoreHistogram(tally.shift, bins, weights[0], weights[1])
        records = np.frombuffer(tally.group_records, RECORD_DTYPE)
        groups = GroupScores([records], tally.max_group_hash, tally.is_group_estimate)
        return Tally(defaultdict(float, tally.sums), histogram, groups)

    return Report(read(message.training), read(message.validation))
