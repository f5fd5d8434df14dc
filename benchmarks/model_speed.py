"""The steady speed of the models that `speed.py` leaves out, beside DeepCTR-Torch's."""

import argparse
import tempfile
from pathlib import Path

from common import print_table
from contenders import Work, deepctr_steady, head, our_steady
from log_files import add_data_argument, add_peers_argument, ensure_log_file

ROWS = {
    "poly2": 50_000,
    "hofm": 1_000_000,
    "deepcross": 50_000,
    "pnn": 20_000,
    "dcn": 50_000,
    "xdeepfm": 20_000,
}
_WITH_PEER = ("pnn", "dcn", "xdeepfm")


def measure(name: str, data: Path, peers: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        train = head(ensure_log_file(data, "train.libsvm"), ROWS[name], scratch)
        test = head(ensure_log_file(data, "test.libsvm"), 1000, scratch)
        work = Work(name, train, test, scratch, peers)
        ours = our_steady(work).speed
        theirs = deepctr_steady(work).speed if name in _WITH_PEER else None
    beside = [f"{theirs:,.0f}", f"{ours / theirs:.2f}x"] if theirs else ["", ""]
    return [name, f"{work.rows:,}", f"{ours:,.0f}", *beside]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    add_peers_argument(parser)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    given = parser.parse_args()
    rows = (measure(name, given.data, given.peers) for name in given.only)
    print_table(["Model", "Rows", "Rows/s", "DeepCTR-Torch", "Lead"], rows)


if __name__ == "__main__":
    main()
