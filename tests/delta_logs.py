"""Delta tables for tests."""

import base64
import json
import struct

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet


def write_edited_table(directory):
    """Append, compact and delete, so that most files are dead. Returns the live rows."""
    index = np.arange(120)
    sites = np.array(["a b", "c/d=%41", None])
    table = pa.table(
        {
            "label": index % 7 % 2,
            "item": index % 10,
            "hour": 7 + index % 2,
            "site": sites[index % 3],
        }
    )
    for part in (table[:60], table[60:]):
        deltalake.write_deltalake(directory, part, mode="append", partition_by=["hour", "site"])
    delta_table = deltalake.DeltaTable(directory)
    delta_table.optimize.compact()
    delta_table.create_checkpoint()
    delta_table.delete("item < 3")
    return table.filter(pc.field("item") >= 3)


def _encode_deletion_vector(rows):
    """An inline vector: a 64-bit roaring bitmap with one array container."""
    header = struct.pack("<IQIIIHHI", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16)
    bitmap = header + np.array(rows, "<u2").tobytes()
    return {
        "storageType": "i",
        "pathOrInlineDv": base64.z85encode(bitmap + bytes(-len(bitmap) % 4)).decode(),
        "sizeInBytes": len(bitmap),
        "cardinality": len(rows),
    }


def write_delta_log(directory, table, deleted_rows=(), mapping_mode=None, features=()):
    """A table of one file of int64 columns, in the partition `day=3`, as Spark's writer logs it.

    Under a `mapping_mode`, the file also has a column that the table has dropped.
    """
    names = [*table.column_names, "day"]
    physical_names = [f"col-{index}" for index in range(len(names))] if mapping_mode else names
    fields = [{"name": name, "type": "long", "nullable": True, "metadata": {}} for name in names]
    table = table.rename_columns(physical_names[:-1])
    features, configuration = [*features, "deletionVectors"], {}
    if mapping_mode:
        features.append("columnMapping")
        configuration["delta.columnMapping.mode"] = mapping_mode
        table = table.append_column("col-dropped", table[0])
        for index, (field, name) in enumerate(zip(fields, physical_names, strict=True), 1):
            field["metadata"]["delta.columnMapping.id"] = index
            field["metadata"]["delta.columnMapping.physicalName"] = name
    path = directory / "x y/part-0.parquet"
    path.parent.mkdir(parents=True)
    parquet.write_table(table, path, row_group_size=40)
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": features, "writerFeatures": features}
    metadata = {
        "id": "0",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": ["day"],
        "configuration": configuration,
    }
    add = {
        "path": "x%20y/part-0.parquet",
        "partitionValues": {physical_names[-1]: "3"},
        "size": path.stat().st_size,
        "modificationTime": 0,
        "dataChange": True,
        "stats": json.dumps({"numRecords": len(table)}),
    }
    if deleted_rows:
        add["deletionVector"] = _encode_deletion_vector(deleted_rows)
    actions = [{"protocol": protocol}, {"metaData": metadata}, {"add": add}]
    (directory / "_delta_log").mkdir()
    (directory / f"_delta_log/{0:020d}.json").write_text("\n".join(map(json.dumps, actions)))
