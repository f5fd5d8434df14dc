"""The slim model: an ordinary model folder that holds only keys and weights."""

from msgspec.structs import replace

from shardfm.core.modelfile.arrays import ArrayWriter
from shardfm.core.modelfile.manifest import Part, SavedModel
from shardfm.core.specs import TableSpec
from shardfm.core.storage import Location
from shardfm.driver import outputs
from shardfm.driver.export.weights import Weights


def write_slim(weights: Weights, folder: Location, replaceable: list[Location]) -> None:
    tables = [table for table in weights.manifest.tables if weights.rows(table)]
    with outputs.new_model_version(folder) as version:
        parts = tuple(_write_part(weights, table, version) for table in tables)
        saved = SavedModel(version, replace(weights.manifest, parts=parts))
        outputs.publish_model(saved, replaceable)


def _write_part(weights: Weights, table: TableSpec, version: Location) -> Part:
    """One part a table, so that equal weights give equal files."""
    count, ends = weights.rows(table), []
    of_keys = ArrayWriter(version, f"{table.name}.keys.npy", "<u8", (count,))
    shape = count, table.width
    of_rows = ArrayWriter(version, f"{table.name}.weights.npy", weights.dtype(table), shape)
    for keys, rows in weights.chunks(table):
        of_keys.append(keys)
        of_rows.append(rows)
        ends += keys[[0, -1]].tolist()
    arrays = {"keys": of_keys.close(), "weights": of_rows.close()}
    return Part(table.name, ends[0], ends[-1], arrays)
