"""Saving a fitted estimator's model as an ordinary model folder."""

from collections.abc import Callable

from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.storage import Location
from shardfm.driver import outputs


def reports_of(saved: SavedModel) -> dict[str, bytes]:
    names = (info.base_name for info in saved.folder.children())
    return {name: (saved.folder / name).read() for name in names if name.endswith(".html")}


def save_copy(
    saved: SavedModel,
    reports: dict[str, bytes],
    folder: Location,
    replace: bool,
    write_arrays: Callable[[Location], object],
) -> SavedModel:
    """`write_arrays` fills the new version's folder, whose subfolders are there."""
    replaceable = outputs.check_model_folder(folder, replace)
    with outputs.new_model_version(folder) as version:
        for subfolder in {(version / array.path).parent for array in saved.arrays()}:
            subfolder.make_folder()
        write_arrays(version)
        for name, page in reports.items():
            (version / name).write(page)
        copy = SavedModel(version, saved.manifest)
        outputs.publish_model(copy, replaceable)
    return copy
