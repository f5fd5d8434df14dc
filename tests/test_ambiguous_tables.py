"""Files that could be read in two ways are refused or announced, never guessed at in silence."""

import pytest
from support import read_source

from shardfm.core.errors import ShardfmError


def test_stray_quotes_cannot_swallow_rows(work):
    lines = ["label\tquery\tsite", *(f"{row % 2}\tq{row}\ts" for row in range(10))]
    lines[3], lines[8] = '0\t"cheap flights\ts', '1\tmonitor 27"\ts'
    path = work.write(lines, ".tsv")
    with pytest.raises(ShardfmError, match=r"line 4: a quote here joins 6 lines.*ml.data.quotes"):
        read_source(path)
    assert len(read_source(path, **{"ml.data.quotes": "false"})) == 10
    assert len(read_source(path, **{"ml.data.quotes": "true"})) == 5


@pytest.mark.parametrize("price", ["1,215", "1.215"])
def test_a_mark_that_could_be_for_thousands_is_refused(work, price):
    path = work.write(["label;price", "0;243", f"1;{price}"], ".csv")
    with pytest.raises(ShardfmError, match=r"line 3.*ml.data.decimal"):
        read_source(path)


def test_lists_have_no_say_in_the_decimal_mark(work, capsys):
    path = work.write(["label,tags,price", *['0,"3,17",1'] * 400, '1,"4,2",0.4'], ".csv")
    source = read_source(path, **{"ml.data.multi.cols": "tags", "ml.data.multi.separator": ","})
    assert [column.role for column in source.spec.schema.columns] == ["real", "multi"]
    assert "decimal marks" not in capsys.readouterr().out


def test_decimal_commas_are_announced(work, capsys):
    read_source(work.write(["label;price", "0;2,5", "1;3,25"], ".csv"))
    assert "commas for decimal marks" in capsys.readouterr().out


def test_evaluation_needs_no_weights(work):
    weighted = work.write(["label,site,w", "0,a,2", "1,b,1"], ".csv")
    model = work.train(weighted, **{"ml.data.weight.col": "w"})
    assert work.evaluate(model, work.write(["label,site", "0,a", "1,b"], ".csv"))["auc"] == 1
