"""libsvm rows of equal length as the PyTorch peers take them: in memory, with ids from 0."""

import io
from pathlib import Path

import numpy as np
import pandas as pd


def _read(path: str) -> tuple[np.ndarray, np.ndarray]:
    text = Path(path).read_bytes().replace(b":", b" ")
    table = pd.read_csv(io.BytesIO(text), sep=" ", header=None).to_numpy()
    return table[:, 0].astype(np.float32), np.ascontiguousarray(table[:, 1::2], np.int64)


def load(train: str, test: str) -> tuple[list[int], list[tuple[np.ndarray, np.ndarray]]]:
    """Each field's number of ids, then the labels and ids of both files. The last id is unseen."""
    sets, sizes = [_read(train), _read(test)], []
    for field in range(sets[0][1].shape[1]):
        known = np.unique(sets[0][1][:, field])
        sizes.append(len(known) + 1)
        for _, ids in sets:
            places = np.minimum(known.searchsorted(ids[:, field]), len(known) - 1)
            ids[:, field] = np.where(known[places] == ids[:, field], places, len(known))
    return sizes, sets


def logloss(labels: np.ndarray, chances: np.ndarray) -> float:
    return float(-np.log(np.where(labels > 0, chances, 1 - chances).clip(1e-7)).mean())
