"""Where the benchmarks find the generated log and the peers."""

import argparse
import subprocess
import sys
from pathlib import Path


def ensure_log_file(data_directory: Path, file_name: str) -> Path:
    """Return the path of `file_name` in `data_directory`, writing the file if it is absent."""
    path = data_directory / file_name
    if not path.exists():
        # In a subprocess, because every timed child inherits this process's peak memory.
        subprocess.run([sys.executable, Path(__file__).with_name("write_log.py"), path], check=True)
    return path


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=Path("build/benchmark-data"),
        help="the directory where generated logs are written and kept (default: %(default)s)",
    )


def add_peers_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--peers",
        default="build/peers/bin/python",
        help="the Python that `make peers` installed them into (default: %(default)s)",
    )
