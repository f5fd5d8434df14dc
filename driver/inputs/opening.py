"""From a data path and the options to a `Source`."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.features.spec import TABLE_TYPES, DataSpec
from shardfm.core.storage import Location, NeedsHadoop
from shardfm.driver.inputs.blank_rows import check_sparse_blank_rows
from shardfm.driver.inputs.formats import data_spec, type_by_content, type_by_extension
from shardfm.driver.inputs.staging import open_staging_directory
from shardfm.driver.launchers.base import Launcher
from shardfm.driver.options.table import Options, required
from shardfm.worker.input.files import InputFile, list_files
from shardfm.worker.input.indexing import index_lines, open_text
from shardfm.worker.input.label_search import find_negative_label
from shardfm.worker.input.lines import LineFile, Syntax
from shardfm.worker.input.source import Source
from shardfm.worker.input.sparse_text import Numbers, SparseText
from shardfm.worker.input.unpacking import first_bytes, read_text_head


def visible_files(options: Options, path_option: str) -> list[InputFile]:
    """An input's files, or none if only Spark can see them. Jobs check this before they start."""
    path = required(options, path_option)
    with suppress(NeedsHadoop):
        return [] if path_option in {*options.frames, *options.tables} else list_files(path)
    return []


@dataclass(frozen=True)
class Inputs:
    options: Options
    launcher: Launcher
    staging: Location
    note: Callable[[str], None]

    def open(self, path_option: str, known: DataSpec | None, labels: str) -> Source:
        """`known` is how the model's own data was read; `labels` is as in `Source`."""
        options, path = self.options, required(self.options, path_option)
        if not (options.has_label or labels == "unused"):
            raise OptionError(f"ml.data.has.label=false, but {options.action} needs labels")
        files, staged = visible_files(options, path_option), self._given_tables(path_option)
        if staged is None and not files:
            fetched = self.launcher.fetch(path, options.data_type == "parquet", self.staging)
            if not fetched:
                raise ShardfmError(f"there are no rows in {path}")
            if isinstance(fetched[0], InputFile):
                files = list(fetched)
            else:
                staged = fetched
        kind = self._type(files, known) if staged is None else self._type_held(staged, known)
        spec = data_spec(options, kind, path, known)

        if kind in TABLE_TYPES:
            # Sparse text starts faster without this import.
            from shardfm.driver.inputs.tables import open_tables

            source = open_tables(self, files, staged, spec, labels, path_option)
        elif staged is None:
            line_files = self._indexed(files, labels)
            if labels == "unused" and kind != "dense":
                check_sparse_blank_rows(options, line_files)
            source = self._sparse_source(line_files, spec, labels)
        else:
            from shardfm.worker.input.vectors import Vectors

            vectors = [Vectors(table, labels != "unused") for table in staged if len(table)]
            source = self._sparse_source(vectors, spec, labels)
        if not len(source):
            raise ShardfmError(f"there are no rows in {path}")
        schema = source.spec.schema
        if labels == "classes" and (schema is None or schema.label):
            source.negative_label = find_negative_label(source, self.launcher.spread)
        return source

    def _given_tables(self, path_option: str) -> Sequence[Any] | None:
        """What Python gave in place of a path."""
        if path_option in self.options.frames:
            return self.launcher.stage_frame(self.options.frames[path_option], self.staging)
        if path_option not in self.options.tables:
            return None
        from shardfm.driver.launchers.local import LocalLauncher
        from shardfm.worker.input.memory_tables import MemoryTable

        table = MemoryTable(self.options.tables[path_option])
        # Executors would each be sent the whole of it.
        return [table if isinstance(self.launcher, LocalLauncher) else table.stage(self.staging)]

    def _type_held(self, tables: Sequence[Any], known: DataSpec | None) -> str:
        from shardfm.worker.input.vectors import VECTORS

        if not tables or VECTORS not in tables[0].names:
            return "parquet"
        if known and not known.schema:
            return known.type
        return "dense" if self.options.data_type == "dense" else "libsvm"

    def _type(self, files: Sequence[InputFile], known: DataSpec | None) -> str:
        if first_bytes(files[0]).startswith(b"PAR1"):
            return "parquet"
        if self.options.data_type:
            return self.options.data_type
        kind = type_by_extension([file.name for file in files])
        if known and known.type == "criteo" and kind in ("csv", "tsv"):
            return "criteo"
        options = self.options
        return kind or type_by_content(read_text_head(files[0], options.encoding), options, known)

    def max_bad_rows(self, labels: str) -> int:
        """Predictions must line up with their input, so they never skip a row."""
        return 0 if labels == "unused" else self.options.max_bad_rows

    def keeps_blank_rows(self, labels: str) -> bool:
        """A blank row has no label, so only predictions can have one."""
        return labels == "unused" and self.options.blank_rows == "keep"

    def _indexed(self, files: Sequence[InputFile], labels: str) -> list[LineFile]:
        separator, spread = self.options.separator or " ", self.launcher.spread
        delimiter = ord(separator if len(separator) == 1 else " ")
        syntax = Syntax(
            delimiter, comments=True, width=1, keeps_blank_rows=self.keeps_blank_rows(labels)
        )
        tasks = [(file, syntax, self.options.encoding, self.staging) for file in files]
        texts = list(spread(open_text, tasks))
        if len(separator) > 1:
            from shardfm.worker.input.dialects import standardize_text

            conversions = [(text, separator, False, True, self.staging) for text in texts]
            texts = list(spread(standardize_text, conversions))
        return index_lines(texts, spread)

    def _sparse_source(
        self, lines: Sequence[LineFile | Numbers], spec: DataSpec, labels: str
    ) -> Source:
        options, predicting = self.options, labels == "unused"
        as_id = predicting and options.has_label and options.id_column is not None

        def source(spec: DataSpec) -> Source:
            segments = [
                SparseText(f, spec, options.has_label, not predicting, as_id) for f in lines
            ]
            return Source(segments, spec, labels, self.max_bad_rows(labels))

        if spec.type == "dense" and not spec.dense_width:
            lengths = np.diff(source(spec).read(0, 64).rows.offsets)
            spec = replace(spec, dense_width=int(next(filter(None, lengths), 1)))
        return source(spec)


@contextmanager
def inputs_for(
    options: Options, launcher: Launcher, shared: Location, note: Callable[[str], None]
) -> Iterator[Inputs]:
    """`shared` is a folder that every executor reaches. What is staged goes when the block ends."""
    if options.cache_path and not os.path.isdir(options.cache_path) and launcher.shares_disk:
        raise OptionError(f"shardfm.cache.path: no such folder: {options.cache_path}")
    is_private = launcher.shares_disk and not options.staging_path
    if is_private:
        parent = Location.of(options.cache_path or tempfile.gettempdir())
    else:
        parent = Location.of(options.staging_path) if options.staging_path else shared
    with open_staging_directory(parent, is_private, bool(options.staging_path)) as staging:
        yield Inputs(options, launcher, staging, note)
