"""The loops that are numba kernels, beside the same work in whole-array numpy."""

import argparse
import timeit

import numpy as np
from common import print_table
from log_files import add_data_argument, ensure_log_file
from reading import opened

from shardfm.core.batch import make_batch
from shardfm.core.layers.pairs import pairs
from shardfm.core.specs import EMBEDDING, ModelSpec, OptimizerSpec
from shardfm.core.tape import Tape
from shardfm.ps.index import KeyIndex
from shardfm.ps.optimizers import OPTIMIZERS, Gradients

ROWS, RANK = 8192, 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    path = ensure_log_file(parser.parse_args().data, "train.libsvm")
    with opened(path, "evaluate") as (_, source):
        rows, all_keys = source.read(0, ROWS).rows, np.unique(source.read(0, 200_000).rows.keys)
    with path.open("rb") as file:
        text = b"".join(file.readline() for _ in range(ROWS))
    batch, index = make_batch(rows), KeyIndex(shards=1)
    index.find_or_add(all_keys)
    where, by_row = index.find(batch.keys)[0], batch.index.reshape(ROWS, -1)
    vectors, slopes = np.full((len(batch.keys), RANK), 0.01, np.float32), np.ones(ROWS, np.float32)
    table, counts = np.ones((len(all_keys), 2 * RANK), np.float32), batch.counts.astype(np.float32)
    adagrad = OptimizerSpec("adagrad", 0.1, beta=1.0)

    def pairs_by_kernel() -> None:
        tape = Tape(ModelSpec("fm", rank=RANK), batch, {EMBEDDING: vectors})
        pairs(tape)
        tape.backward(slopes, {EMBEDDING: np.zeros_like(vectors)})

    def pairs_by_numpy() -> None:
        terms = vectors[by_row]
        sums = terms.sum(axis=1, keepdims=True)
        (sums * sums).sum(axis=(1, 2)) - (terms * terms).sum(axis=(1, 2))
        np.add.at(np.zeros_like(vectors), by_row, slopes[:, None, None] * (sums - terms))

    def adagrad_by_numpy() -> None:
        touched = table[where]
        touched[:, RANK:] += vectors * vectors
        touched[:, :RANK] -= 0.1 * vectors / np.sqrt(1 + touched[:, RANK:])
        table[where] = touched

    work = {
        "Parse libsvm": (
            lambda: np.fromstring(text.replace(b":", b" "), sep=" "),
            lambda: source.read(0, ROWS),
        ),
        "A batch's distinct keys": (
            lambda: np.unique(rows.keys, return_inverse=True, return_counts=True),
            lambda: make_batch(rows),
        ),
        "Find keys in a shard": (
            lambda: all_keys.searchsorted(batch.keys),
            lambda: index.find(batch.keys),
        ),
        "FM's pair term, forward and backward": (pairs_by_numpy, pairs_by_kernel),
        "AdaGrad on embeddings": (
            adagrad_by_numpy,
            lambda: OPTIMIZERS["adagrad"].update(
                adagrad, table, where, Gradients(vectors), counts, ROWS
            ),
        ),
    }
    lines = [
        [name, *(f"{min(timeit.repeat(way, number=1, repeat=7)) / ROWS * 1e6:.2f}" for way in ways)]
        for name, ways in work.items()
    ]
    print_table(["Microseconds a row", "numpy", "numba"], lines)


if __name__ == "__main__":
    main()
