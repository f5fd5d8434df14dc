"""`inctrain` on a table with columns that the loaded model lacks."""

import numpy as np
import pyarrow as pa
import pytest
from support import ROOT, assert_same_model
from tables import data, save_csv, save_parquet

import shardfm
from shardfm.core.errors import OptionError, ShardfmError


def create_table(row_count=2000):
    random = np.random.default_rng(0)
    sites, devices = random.integers(0, 4, (2, row_count))
    return pa.table(
        {
            "label": (sites + 2 * devices + random.logistic(size=row_count) > 4.5) * 1,
            "tags": [["a", "b"], ["c"]] * (row_count // 2),
            "site": sites,
            "slot": random.integers(0, 3, row_count),
            "device": devices,
        }
    )


TABLE = create_table()


@pytest.mark.parametrize("model_name", ["fm", "poly2"])
def test_a_new_column_is_used(work, capsys, model_name):
    old_path, new_path = save_csv(work, TABLE.drop_columns("device")), save_parquet(work, TABLE)
    model = work.train(old_path, model=model_name, **data(crosses="site*slot"))
    updated = work.inctrain(model, new_path, ratio=0.2)
    assert "New columns, also needed at scoring (categorical): device" in capsys.readouterr().err
    assert shardfm.load(updated).columns == ["site", "slot", "device", "tags"]
    assert work.evaluate(updated, new_path)["auc"] > work.evaluate(model, new_path)["auc"] + 0.1


def test_a_model_with_fixed_fields_refuses_a_new_column_until_it_is_ignored(work):
    old_path, new_path = save_csv(work, TABLE.drop_columns("device")), save_csv(work, TABLE)
    model = work.train(old_path, model="deepfm")
    with pytest.raises(OptionError, match=r"lacks: 'device'.*ml\.data\.ignore\.cols"):
        work.inctrain(model, new_path)
    updated = work.inctrain(model, new_path, **data(ignore_cols="device"))
    assert_same_model(updated, work.inctrain(model, old_path))
    assert "device" not in shardfm.load(work.inctrain(updated, new_path)).columns


def test_columns_that_training_left_out_are_not_new(work):
    table = TABLE.append_column("debug_1", TABLE["site"]).append_column("y", TABLE["label"])
    options = data(ignore_cols="debug_*,y", weight_col="slot")
    model = work.train(save_csv(work, table), **options)
    path = save_csv(work, table.append_column("debug_2", TABLE["site"]))
    updated = work.inctrain(model, path, **data(label_col="y", weight_col="debug_1"))
    assert shardfm.load(updated).columns == shardfm.load(model).columns


def test_a_format_1_model_names_the_columns_that_it_does_not_use(work, capsys):
    released = ROOT / "tests/released/format-1"
    header, *lines = (released / "rows.csv").read_text().splitlines()
    path = work.write([f"{header},device", *(f"{line},phone" for line in lines)], ".csv")
    updated = work.inctrain(released / "deepfm.csv", path)
    assert "format 1 model takes no new column: 'device'" in capsys.readouterr().err
    assert_same_model(updated, work.inctrain(released / "deepfm.csv", released / "rows.csv"))


def test_a_validation_file_may_lack_only_added_columns(work, capsys):
    old_path, new_path = save_csv(work, TABLE.drop_columns("slot")), save_csv(work, TABLE)
    model = work.train(old_path)
    updated = work.inctrain(model, new_path, validate=old_path)
    assert "Column 'slot' is absent from 1 file(s)" in capsys.readouterr().err
    with pytest.raises(ShardfmError, match="has no column 'slot'"):
        work.evaluate(updated, old_path)
    with pytest.raises(ShardfmError, match="has no column 'site'"):
        work.inctrain(model, new_path, validate=save_csv(work, TABLE.drop_columns("site")))
