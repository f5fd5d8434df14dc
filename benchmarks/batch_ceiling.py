"""Whether the large batch of 20 workers costs accuracy. Spark would give the same models."""

import argparse
import tempfile
from pathlib import Path

from common import print_targets
from generated_log import ClickLog
from scale_jobs import FM, job, manifest_of, tested


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--test-rows", type=int, default=2_000_000)
    parser.add_argument("--workers", type=int, default=20)
    parser.add_argument("--ceilings", type=int, nargs=2, default=[16_384, 163_840])
    given = parser.parse_args()
    figures, aucs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        options = FM | {"angel.save.model.path": model, "angel.workergroup.number": given.workers}
        for ceiling in given.ceilings:
            job("train", ClickLog(given.rows), options | {"ml.batch.size": ceiling})
            test, steps = tested(model, given.test_rows), manifest_of(model).progress.steps
            aucs.append(test["auc"])
            shown = f"{test['auc']:.4f}, {test['logloss']:.4f}, {steps:,}"
            figures.append((f"AUC, logloss and steps at {ceiling:,}", shown))
    gap = aucs[1] - aucs[0]
    print_targets([*figures, ("Change in AUC", f"{gap:+.4f}", "within 0.002", abs(gap) <= 0.002)])


if __name__ == "__main__":
    main()
