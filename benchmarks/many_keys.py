"""Peak memory of gRPC servers that grow to 100M keys of FM, save them, load them and go on.

At that size it needs 20 GB of memory, and 33 GB of disk in the temporary folder (TMPDIR).
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil
from common import print_targets
from generated_log import FIELDS, FreshKeys
from scale_jobs import FM, job, keys_in, peak_bytes, standalone_servers

KEY_BYTES = (1 + 16) * 2 * 4  # A linear weight and an embedding, each with AdaGrad's sums.
LIMIT = 1.35


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=100_000_000)
    parser.add_argument("--servers", type=int, default=2)
    given = parser.parse_args()
    log, figures = FreshKeys(-(-given.keys // FIELDS)), []
    with (
        tempfile.TemporaryDirectory() as scratch,
        standalone_servers(given.servers, Path(scratch)) as servers,
    ):
        model = Path(scratch, "model")
        options = FM | {
            "angel.save.model.path": model,
            "angel.workergroup.number": 2,
            "ml.batch.size": 4096,  # as many distinct keys as a default step of a click log
            "ml.embedding.min.count": 1,
            "shardfm.ps.addresses": ",".join(servers),
        }
        for action, more in {"train": {}, "inctrain": {"angel.load.model.path": model}}.items():
            started = time.perf_counter()
            loss = job(action, log, options | more)["train.loss"]
            seconds, keys = time.perf_counter() - started, keys_in(model, "embedding")
            of_servers = sum(map(peak_bytes, servers.values()))
            # Processes peak at different moments, so the sum is an upper bound.
            peaks = {"servers": of_servers, "all": of_servers + peak_bytes(psutil.Process())}
            held = f"{keys:,} ({keys * KEY_BYTES / 1e9:.2f} GB)"
            figures += [
                (f"`{action}`: training loss", f"{loss:.4f} in {seconds:.0f} s"),
                ("Keys with an embedding", held, f">= {given.keys:,}", keys >= given.keys),
            ]
            for name, peak in peaks.items():
                ratio = peak / (keys * KEY_BYTES)
                shown = f"{ratio:.3f}x ({peak / 1e9:.2f} GB)"
                figures.append((f"Peak so far, {name}", shown, f"<= {LIMIT}x", ratio <= LIMIT))
    print_targets(figures)


if __name__ == "__main__":
    main()
