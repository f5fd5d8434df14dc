"""What executors do for a Spark ML model: score Arrow batches, and copy its files."""

import functools
import shutil
from collections.abc import Iterable, Iterator

import pyarrow as pa

from shardfm.core.errors import ShardfmError
from shardfm.core.modelfile.manifest import has_manifest, open_model
from shardfm.core.storage import Location
from shardfm.worker.input.vectors import as_matrix
from shardfm.worker.serving import Model

SCORE = "_shardfm_score"


@functools.lru_cache(maxsize=1)  # Spark reuses its processes, and remote files are copied to open.
def _opened(version: Location) -> Model:
    if not has_manifest(version):
        raise ShardfmError(f"the model version {version} has been deleted: load the model again")
    return Model(open_model(version))


def with_scores(
    version: Location, inputs: dict[str, int], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """`inputs` gives the place of each column that the model reads, or of the one of vectors."""
    model = _opened(version)
    for batch in batches:
        columns = {name: batch.column(place) for name, place in inputs.items()}
        rows = pa.table(columns) if model.columns else as_matrix(*columns.values())
        yield batch.append_column(SCORE, pa.array(model.score(rows), pa.float64()))


def copy_file(source: Location, target: Location) -> None:
    with source.open() as original, target.create() as copy:
        shutil.copyfileobj(original, copy, 4 << 20)
