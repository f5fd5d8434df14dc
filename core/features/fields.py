"""The fields of sparse text, for models that need them."""

import numpy as np

from shardfm.core.features.faults import Faults
from shardfm.core.features.spec import DataSpec
from shardfm.core.rows import Rows


def assign_fields(rows: Rows, ids: np.ndarray, spec: DataSpec, faults: Faults) -> None:
    """Give each entry a field below `spec.fields`, or refuse its row. `ids` is for each entry."""
    lengths = np.diff(rows.offsets)

    if spec.type == "libffm":
        faults.add(
            rows.having(rows.fields >= spec.fields),
            lambda _: (
                f"the row has a field past the model's {spec.fields}, which count from 0. "
                "Train with a higher ml.fm.field.num"
            ),
        )
    elif spec.field_starts and spec.type != "dense":
        fields = np.array(spec.field_starts, np.uint64).searchsorted(ids, "right") - 1
        faults.add(
            rows.having(fields < 0), lambda _: "an id is below all of ml.data.field.first.ids"
        )
        rows.fields = fields.astype(np.uint16)
    else:
        faults.add(
            lengths != spec.fields,
            lambda row: (
                f"the row has {lengths[row]} features, but the model takes one for each of "
                f"its {spec.fields} fields. For rows of any length, train with "
                "ml.data.field.first.ids, on libffm files, or with a model that needs no fields"
            ),
        )
        descends = np.zeros(len(ids) + 1, bool)
        np.less(ids[1:], ids[:-1], out=descends[1:-1])
        descends[rows.offsets] = False
        if descends.any():
            order = np.lexsort((ids, np.repeat(np.arange(len(rows)), lengths)))
            rows.fields = np.empty(len(ids), np.uint16)
            rows.fields[order] = rows.positions()
