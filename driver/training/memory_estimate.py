"""How large the servers' tables will grow, judged from the survey's sample."""

import math

from shardfm.core.modelfile.manifest import Manifest
from shardfm.core.specs import EMBEDDING, LINEAR
from shardfm.ps.index import ENTRY
from shardfm.ps.optimizers import OPTIMIZERS
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.survey import Survey

_SLOT_BYTES = 10  # 5 to 16, by how full the index is


def _keys_in(rows: float, survey: Survey, most: float) -> tuple[float, float]:
    """From Heaps' law, to new keys going on at their rate at the sample's end (Good-Turing)."""
    times = rows / survey.sampled
    likely = survey.keys * times ** (survey.lone_keys / max(survey.keys, 1))
    high = max(likely, survey.keys + survey.lone_keys * (times - 1))
    return min(likely, most), min(high, most)


def table_bytes(plan: TrainingPlan, survey: Survey, start: Manifest | None) -> tuple[float, float]:
    """A low and a high estimate, over all servers."""
    spec = plan.servers
    row_bytes = {
        table.name: 4 * (table.width + OPTIMIZERS[table.optimizer.name].state_width(table.width))
        for table in spec.tables
    }
    key_bytes = ENTRY.itemsize + _SLOT_BYTES + row_bytes[LINEAR]
    dense = sum(table.dense_rows * row_bytes[table.name] for table in spec.tables)
    most = plan.training.spec.index_range + 1 or math.inf
    # A key with n sightings in the input is likely to have one in an n-th of it.
    admitted = _keys_in(survey.rows / spec.admission, survey, most)
    low, high = (
        keys * key_bytes + embeddings * row_bytes.get(EMBEDDING, 0)
        for keys, embeddings in zip(_keys_in(survey.rows, survey, most), admitted, strict=True)
    )
    if plan.model.name == "poly2":
        high += survey.rows * survey.row_entries * (survey.row_entries - 1) / 2 * key_bytes
    loaded = sum(
        part.arrays["keys"].shape[0] * (key_bytes if part.table == LINEAR else row_bytes[EMBEDDING])
        for part in (start.parts if start else ())
        if part.table in (LINEAR, EMBEDDING) and part.table in row_bytes
    )
    return dense + max(low, loaded), dense + high + loaded


def memory_note(plan: TrainingPlan, survey: Survey, start: Manifest | None) -> str:
    low, high = (size / plan.servers.shards for size in table_bytes(plan, survey, start))
    unit, name = (2**30, "GB") if high >= 2**30 else (2**20, "MB")
    span = " to ".join(dict.fromkeys(f"{float(f'{size / unit:.2g}'):g}" for size in (low, high)))
    note = f"Each server will need about {span} {name} for its tables"
    if 0 < (limit := plan.servers.memory_limit) < high:
        note += (
            f", and the job stops if one passes {limit / 2**30:.3g} GB: "
            "see angel.ps.memory.gb, angel.ps.number and ml.embedding.min.count"
        )
    return note
