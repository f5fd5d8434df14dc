"""Where an export goes: checked first, and replaced only when asked and once the new is whole."""

from collections.abc import Callable

from shardfm.core.errors import ShardfmError
from shardfm.core.modelfile import manifest
from shardfm.core.storage import Location
from shardfm.driver import outputs
from shardfm.driver.directory_output import SUCCESS, DirectoryOutput, OutputKind, list_files

_DESCRIPTION_FILES = {"_model.json", "graph.json"}  # of a Parquet export, and of Angel's text


def check_model_folder(folder: Location, may_replace: bool) -> list[Location]:
    """Return the versions that a slim export may supersede."""
    if not manifest.list_published(folder):
        names = set(outputs.visible_names(folder, "OUT"))
        if others := names - {version.name for version in manifest.versions(folder)}:
            raise ShardfmError(
                f"{folder} holds {min(others)}, which is no part of such an export: "
                "give OUT a folder of its own"
            )
        return []
    current = manifest.newest_version(folder)
    if not current.manifest.slim:
        raise ShardfmError(
            f"{folder} holds a model with its training state, which an export never replaces"
        )
    published = outputs.check_model_folder(folder, may_replace, "OUT", "--replace")
    return [version for version in published if version <= current.folder]


def _is_listed_in_success(directory: Location, name: str) -> bool:
    """Exports that predate the marker list their files in `_SUCCESS`."""
    file = directory / SUCCESS
    listed = file.read().decode(errors="replace").splitlines() if file.exists() else []
    return not _DESCRIPTION_FILES.isdisjoint(listed) and name in (SUCCESS, *listed)


def write_directory(
    directory: Location, may_replace: bool, write_files: Callable[[Location], None]
) -> None:
    """Publish what `write_files` writes into the empty directory that it is given."""
    kind = OutputKind("export", "OUT", "--replace", _is_listed_in_success)
    output = DirectoryOutput(directory, kind, may_replace)
    with outputs.writing(directory), output.stage() as staging:
        source = staging / "new"
        source.make_folder()
        write_files(source)
        output.publish(staging, {name: source / name for name, _ in list_files(source)})
