"""`shardfm demo`: make a small click log, train on it and score it."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shardfm.core.errors import ShardfmError
from shardfm.core.losses import sigmoid
from shardfm.driver.job import run_job
from shardfm.driver.options.parsing import from_arguments
from shardfm.driver.streams import print_message

_FIELD_SIZES = np.array([500, 200, 50, 24, 12, 7, 4])  # user, advert, site, hour and so on
_TASTES = 3
_MARKER = ".shardfm-demo"


def write_click_log(path: Path, rows: int, seed: int) -> None:
    """libsvm rows whose clicks come mostly from pairs of features, which LR cannot learn."""
    world, draws = np.random.default_rng(0), np.random.default_rng([1, seed])
    appeal = world.normal(0, 0.2, _FIELD_SIZES.sum() + 1)
    tastes = world.normal(0, 0.5, (len(appeal), _TASTES))
    popular = draws.random((rows, len(_FIELD_SIZES))) ** 2
    ids = 1 + np.cumsum(_FIELD_SIZES) - _FIELD_SIZES + (popular * _FIELD_SIZES).astype(int)
    vectors = tastes[ids]
    pairs = ((vectors.sum(axis=1) ** 2).sum(axis=1) - (vectors**2).sum(axis=(1, 2))) / 2
    clicks = draws.random(rows) < sigmoid(appeal[ids].sum(axis=1) + pairs - 1.5)
    np.savetxt(path, np.column_stack([clicks, ids]), "%d" + " %d:1" * len(_FIELD_SIZES))


def run_demo(folder_name: str, more_options: Sequence[str]) -> None:
    folder = Path(folder_name)
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise ShardfmError(f"{folder} holds other files: give the demo a folder of its own")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    train, test, model = folder / "train.libsvm", folder / "test.libsvm", folder / "model"
    write_click_log(train, 100_000, seed=1)
    write_click_log(test, 20_000, seed=2)
    again, load = "-Dangel.output.path.deleteonexist=true", f"-Dangel.load.model.path={model}"
    out = f"-Dangel.predict.out.path={folder / 'predictions'}"
    for action, *arguments in (
        ["train", f"-Dangel.train.data.path={train}", f"-Dangel.save.model.path={model}", again],
        ["evaluate", f"-Dangel.validate.data.path={test}", load],
        ["predict", f"-Dangel.predict.data.path={test}", load, out, again],
    ):
        print_message(f"\n$ shardfm {action} {shlex.join(arguments)}")
        run_job(from_arguments([*more_options, *arguments, f"-Daction.type={action}"]))
