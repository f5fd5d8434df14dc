"""A job that loads one of Angel's text models works on a converted copy, kept for its length."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from shardfm.core.modelfile import manifest
from shardfm.core.storage import Location
from shardfm.driver import outputs
from shardfm.driver.angel.text_import import SPARSE_TYPES, import_text, is_text_model
from shardfm.driver.inputs.formats import type_by_extension
from shardfm.driver.inputs.opening import visible_files
from shardfm.driver.options.table import Options, required

_DATA = {"predict": "predict_path", "evaluate": "validate_path"}


def _data_type(options: Options) -> str | None:
    """Of the job's own files, which decides whether their ids count from 0 or from 1."""
    path_option = _DATA.get(options.action, "train_path")
    names = [file.name for file in visible_files(options, path_option)]
    kind = options.data_type or type_by_extension(names or [required(options, path_option)])
    return kind if kind in SPARSE_TYPES else None


def _shared_folder(options: Options, model: Location) -> Location:
    """One that every executor and server reaches, as they must reach the job's output."""
    if options.staging_path:
        return Location.of(options.staging_path)
    if options.action == "predict":
        return Location.of(required(options, "predict_out_path"))
    if options.action != "evaluate":
        return Location.of(options.save_path or "models")
    read_only = model.is_local and not os.access(model.path, os.W_OK)
    return Location.of(tempfile.gettempdir()) if read_only else model


@contextmanager
def converted_start(options: Options, note: Callable[[str], None]) -> Iterator[Options]:
    name = "load_path" if options.load_path else "pretrain_path"
    if not ((path := getattr(options, name)) and is_text_model(model := Location.of(path))):
        yield options
        return
    data_type = _data_type(options)
    with outputs.scratch(_shared_folder(options, model)) as copy:
        saved = import_text(model, manifest.next_version(copy), options, data_type)
        manifest.publish(saved)
        spec, data = saved.manifest.model, saved.manifest.data
        note(f"Read Angel's {spec.name} in {model}, with the {spec.loss} loss, for {data.type} ids")
        if options.action == "inctrain" and Location.of(options.save_path or "/") == model:
            options = replace(options, replace_output=True)  # Angel's own files stay.
        yield replace(options, **{name: str(copy)})  # type: ignore[arg-type]
