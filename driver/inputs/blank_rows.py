"""Blank lines that could be rows. Predictions are matched by row number, so none is guessed at."""

from collections.abc import Iterable

from shardfm.core.errors import ShardfmError
from shardfm.driver.options.table import Options
from shardfm.worker.input.lines import LineFile


def _create_error(file: LineFile, line_number: int) -> ShardfmError:
    return ShardfmError(
        f"{file.text.file.name}, line {line_number}: this line could be blank or a row with no "
        "values, which changes the number of each later row. Set ml.data.blank.rows=skip to leave "
        "such lines out, or ml.data.blank.rows=keep to score them"
    )


def check_blank_rows(options: Options, files: Iterable[LineFile]) -> None:
    """For rows to predict that have no id."""
    for file in () if options.blank_rows else files:
        if line_number := file.find_inner_blank_row():
            raise _create_error(file, line_number)


def _starts_with_feature(file: LineFile) -> bool:
    text, bounds = file.lines(0, 1)
    line = text[bounds[0, 0] : bounds[0, 1]].tobytes()
    tokens = line.replace(bytes([file.text.syntax.separator]), b" ").split(maxsplit=1)
    return b":" in b"".join(tokens[:1])


def check_sparse_blank_rows(options: Options, files: Iterable[LineFile]) -> None:
    """A blank line can be a row of sparse text only where rows start with no label or id."""
    if not options.has_label:
        check_blank_rows(options, files)
    elif options.id_column is None:
        check_blank_rows(options, (f for f in files if len(f) and _starts_with_feature(f)))
