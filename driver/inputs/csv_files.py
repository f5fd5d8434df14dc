"""Opening CSV, TSV and Criteo files as tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from shardfm.core.errors import ShardfmError
from shardfm.core.features.spec import (
    LIST_ROLES,
    NUMERIC_ROLES,
    RULES_VERSION,
    DataSpec,
    plain_name,
)
from shardfm.driver.inputs import schema as schemas
from shardfm.driver.inputs.blank_rows import check_blank_rows
from shardfm.driver.inputs.formats import CELL_SEPARATORS, type_by_extension
from shardfm.driver.options.table import Options
from shardfm.worker.input.csv_layout import CsvHints, CsvLayout, open_csv
from shardfm.worker.input.csv_table import CsvTable
from shardfm.worker.input.dialects import standardize_text
from shardfm.worker.input.files import InputFile
from shardfm.worker.input.indexing import scan_files
from shardfm.worker.input.lines import LineFile
from shardfm.worker.input.tables import Table

if TYPE_CHECKING:
    from shardfm.driver.inputs.opening import Inputs


def _create_hints(options: Options, spec: DataSpec) -> CsvHints:
    schema, separators = spec.schema, (options.separator,) if options.separator else ()
    if spec.type == "criteo":
        names, has_header = schemas.CRITEO_NAMES, bool(options.has_header)
        return CsvHints(separators or ("\t", ",", ";"), False, has_header, frozenset(names), names)
    width = schema.headerless_width if schema else 0
    label = (schema and schema.label) or ""
    if schema:
        known_names = set(schema.input_names)
    elif name := options.label_column or options.negative_column:
        known_names = {plain_name(name)}
    else:
        known_names = set(schemas.LABEL_NAMES)
    not_numbers = [*options.multi_columns, *options.weighted_columns, *options.ignored_columns]
    not_numbers += [c.name for c in (schema.columns if schema else ()) if c.role in LIST_ROLES]
    numbers = [*options.numeric_columns]
    numbers += [c.name for c in (schema.columns if schema else ()) if c.role in NUMERIC_ROLES]
    return CsvHints(
        separators or CELL_SEPARATORS,
        quotes=options.quotes,
        has_header=not width if options.has_header is None else options.has_header,
        known_names=frozenset(known_names),
        fixed_names=tuple(map(str, range(width))),
        label_place=int(label) if width and label.isdigit() else 0,
        decimal_mark=options.decimal_mark,
        not_numbers=tuple(map(plain_name, not_numbers)),
        numbers=tuple(map(plain_name, numbers)),
        rules_version=schema.rules_version if schema else RULES_VERSION,
    )


def _prefer_own_separator(hints: CsvHints, data_type: str) -> CsvHints:
    own_separator = "," if data_type == "csv" else "\t"
    return replace(hints, separators=tuple(sorted(hints.separators, key=own_separator.__ne__)))


def _index_rows(inputs: Inputs, layouts: Sequence[CsvLayout], hints: CsvHints) -> list[LineFile]:
    """Scan each file. One in another dialect is staged as standard CSV, and scanned again."""
    spread, texts = inputs.launcher.spread, [layout.text for layout in layouts]
    scans, tasks = scan_files(texts, spread), {}
    for index, layout in enumerate(layouts):
        has_escapes = hints.rules_version > 1 and any(scan.has_escapes for scan in scans[index])
        if has_escapes or layout.needs_conversion:
            dialect = layout.separator, has_escapes, layout.needs_conversion
            tasks[index] = (layout.text, *dialect, inputs.staging)
    results = zip(tasks, spread(standardize_text, list(tasks.values())), strict=True)
    copies = {i: text for i, text in results if text.file.location != texts[i].file.location}
    for index, own_scans in zip(copies, scan_files(list(copies.values()), spread), strict=True):
        texts[index], scans[index] = copies[index], own_scans
    return list(map(LineFile, texts, scans, strict=True))


def _check_widths(layouts: Sequence[CsvLayout]) -> None:
    """Without a header, columns are matched by position, so no file can lack one."""
    for layout in layouts[1:]:
        if len(layout.names) != len(layouts[0].names):
            raise ShardfmError(
                f"{layout.text.file.name} has {len(layout.names)} columns and no header, but "
                f"{layouts[0].text.file.name} has {len(layouts[0].names)}"
            )


def open_csv_tables(
    inputs: Inputs, files: Sequence[InputFile], spec: DataSpec, labels: str
) -> tuple[list[Table], bool]:
    """The tables, and whether their files have no header."""
    options = inputs.options
    hints = replace(_create_hints(options, spec), keeps_blank_rows=inputs.keeps_blank_rows(labels))
    declared_type = spec.type if spec.type == "criteo" else options.data_type
    tasks = []
    for file in files:
        data_type = declared_type or type_by_extension([file.name]) or spec.type
        tasks.append(
            (file, _prefer_own_separator(hints, data_type), options.encoding, inputs.staging)
        )
    layouts = [layout for layout in inputs.launcher.spread(open_csv, tasks) if layout]
    if not (hints.has_header or hints.fixed_names):
        _check_widths(layouts)
    commas = [layout.text.file.name for layout in layouts if chr(layout.point) == ","]
    if commas and not hints.decimal_mark:
        inputs.note(f"Taking commas for decimal marks in {commas[0]} (see ml.data.decimal)")
    line_files = _index_rows(inputs, layouts, hints)
    if labels == "unused" and not (options.id_column or (spec.schema and spec.schema.id)):
        check_blank_rows(options, line_files)
    tables: list[Table] = [
        CsvTable(lines.text.file, layout.names, layout.point, lines, hints.quotes is None)
        for layout, lines in zip(layouts, line_files, strict=True)
    ]
    return tables, not hints.has_header
