"""Thirty days of `inctrain` on ids that come and go, with and without eviction.

Each day's model is judged on the next day, before it has seen that.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import find_current_version, print_table, results, shardfm
from pyarrow import parquet

DAYS, RANK = 30, 4
# By column: the ids born each day, and their mean life in days. Activity within it is skewed, so
# some ids fall silent for weeks and then return.
CHURNING = {"user": (2000, 40), "ad": (300, 3), "campaign": (20, 8), "session": (20_000, 0.5)}
STEADY = {"site": 500, "device": 30, "hour": 24}
_WARM_UP_DAYS = 200


class Column:
    def __init__(self, born: np.ndarray, dies: np.ndarray, random: np.random.Generator) -> None:
        self.born, self.dies = born, dies
        self.activity = random.lognormal(0, 1.5, len(born))
        self.effects = random.normal(0, 0.3, len(born))
        self.tastes = random.normal(0, 0.3, (len(born), RANK))

    def draw(self, day: int, rows: int, random: np.random.Generator) -> np.ndarray:
        alive = np.flatnonzero((self.born <= day) & (day <= self.dies))
        return random.choice(alive, rows, p=self.activity[alive] / self.activity[alive].sum())


def write_days(folder: Path, rows: int) -> list[Path]:
    random = np.random.default_rng(0)
    columns = {name: Column(np.zeros(n), np.full(n, np.inf), random) for name, n in STEADY.items()}
    for name, (daily, life) in CHURNING.items():
        born = np.arange(-_WARM_UP_DAYS, DAYS + 1).repeat(daily)
        columns[name] = Column(born, born + random.exponential(life, len(born)), random)
    paths = [folder / f"day-{day}.parquet" for day in range(DAYS + 1)]
    for day, path in enumerate(paths):
        ids = {name: column.draw(day, rows, random) for name, column in columns.items()}
        tastes = np.array([columns[name].tastes[drawn] for name, drawn in ids.items()])
        pairs = (tastes.sum(axis=0) ** 2 - (tastes**2).sum(axis=0)).sum(axis=1) / 2
        scores = sum(columns[name].effects[drawn] for name, drawn in ids.items()) + pairs - 1.5
        parquet.write_table(pa.table({"label": scores > random.logistic(size=rows), **ids}), path)
    return paths


def run_days(days: list[Path], model: Path, idle_runs: int) -> list[tuple[float, float]]:
    """Each day's megabytes and next-day AUC."""
    figures = []
    for number, day in enumerate(days[:-1]):
        first = {"ml.data.categorical.cols": ",".join(CHURNING | STEADY)}
        first["ml.evict.idle.runs"] = str(idle_runs)
        options = {
            "angel.train.data.path": day,
            "angel.validate.data.path": days[number + 1],  # With one epoch, it decides nothing.
            "angel.save.model.path": model,
            "ml.epoch.num": 1,
            **({"angel.load.model.path": model} if number else first),
        }
        auc = results(shardfm("inctrain" if number else "train", options))[0]["validate.auc"]
        files = find_current_version(model).rglob("*.npy")
        figures.append((sum(file.stat().st_size for file in files) / 1e6, auc))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="each day")
    parser.add_argument("--idle-runs", type=int, default=7)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        days = write_days(Path(scratch), given.rows)
        keeping, evicting = (
            run_days(days, Path(scratch, f"model-{runs}"), runs) for runs in (0, given.idle_runs)
        )
    print_table(
        ["Day", "MB, keeping", "MB, evicting", "AUC, keeping", "AUC, evicting"],
        [
            [str(day + 1), f"{kept[0]:.1f}", f"{left[0]:.1f}", f"{kept[1]:.4f}", f"{left[1]:.4f}"]
            for day, (kept, left) in enumerate(zip(keeping, evicting, strict=True))
            if day % 5 == 4
        ],
    )
    losses = [kept[1] - left[1] for kept, left in zip(keeping, evicting, strict=True)]
    print(f"AUC lost: {statistics.mean(losses):.5f} on average, {max(losses):.5f} at most")


if __name__ == "__main__":
    main()
