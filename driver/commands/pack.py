"""`shardfm pack`.

venv-pack refuses an editable install, and pex resolves the packages again over the network, so
this copies what is installed.
"""

import os
import re
import shlex
import sys
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import metadata, util
from io import BytesIO
from pathlib import Path

from shardfm.core.errors import ShardfmError
from shardfm.driver.commands.arguments import Arguments

_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
# An editable install keeps these apart.
_PACKAGES = (
    "shardfm",
    *(f"shardfm.{name}" for name in ("core", "driver", "proto", "ps", "worker")),
)
# -S hides the node's own packages, which may not go with these.
_LAUNCHER = f"""\
#!/bin/sh
packages=$(cd "$(dirname "$0")/../packages" && pwd)
export PYTHONPATH="$packages${{PYTHONPATH:+:$PYTHONPATH}}"
PATH=$PATH:{shlex.quote(os.path.join(sys.base_prefix, "bin"))}
exec {_PYTHON} -S "$@"
"""


def _needed(name: str, found: dict[str, metadata.Distribution]) -> None:
    """Add a distribution and what it requires. One that is not installed is not needed here."""
    for distribution in metadata.distributions(name=name):
        if distribution.name in found or distribution.name == "pyspark":  # Spark brings its own.
            return
        found[distribution.name] = distribution
        for requirement in distribution.requires or ():
            extra = re.search(r"extra\s*==\s*.([\w-]+)", requirement)
            if not extra or (name, extra[1]) == ("shardfm", "frames"):
                _needed(re.split(r"[^\w.-]", requirement)[0], found)


def _installed_files(distribution: metadata.Distribution) -> Iterator[tuple[str, Path]]:
    editable = re.search(r'"editable":\s*true', distribution.read_text("direct_url.json") or "")
    if not distribution.files or (editable and distribution.name != "shardfm"):
        raise ShardfmError(
            f"cannot pack {distribution.name}, whose files are not listed: "
            "install it with pip, and not as editable"
        )
    for file in distribution.files:
        if file.parts[0] != ".." and not file.name.startswith(("__editable__", "direct_url")):
            yield file.as_posix(), Path(file.locate())


def _own_files() -> Iterator[tuple[str, Path]]:
    for package in _PACKAGES:
        spec = util.find_spec(package)
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for path in folder.rglob("*"):
            yield f"{package.replace('.', '/')}/{path.relative_to(folder)}", path


def _for_everyone(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Executors run as another user. Whole seconds keep the bytecode valid."""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = int(member.mtime)
    return member


def pack(target: Path) -> None:
    distributions: dict[str, metadata.Distribution] = {}
    _needed("shardfm", distributions)
    files = dict(_own_files())
    for distribution in distributions.values():
        files.update(_installed_files(distribution))
    with tarfile.open(target, "w:gz", compresslevel=1, dereference=True) as archive:
        launcher, script = tarfile.TarInfo("bin/python"), _LAUNCHER.encode()
        launcher.size, launcher.mode = len(script), 0o755
        archive.addfile(launcher, BytesIO(script))
        for name, path in sorted(files.items()):
            if path.is_file():
                archive.add(path, f"packages/{name}", filter=_for_everyone)


def _is_own_archive(path: str) -> bool:
    """Whether the first member is the launcher. Its last lines depend on the host."""
    with suppress(tarfile.TarError, OSError, EOFError, zlib.error), tarfile.open(path) as archive:
        member = archive.next()
        if member and member.name == "bin/python" and member.isfile():
            script, expected = (
                archive.extractfile(member),
                _LAUNCHER.partition("\nPATH=")[0].encode(),
            )
            return script is not None and script.read(len(expected)) == expected
    return False


def main(arguments: Sequence[str]) -> None:
    parser = Arguments(
        "shardfm pack",
        description="Pack shardfm and the packages that it needs, for executors that lack them. "
        f"Their hosts need only {_PYTHON}, on the same kind of system as this one.",
    )
    parser.add_argument("file", type=Path, help="the archive to write, named *.tar.gz")
    parser.add_argument(
        "--replace", action="store_true", help="replace an earlier archive of this command"
    )
    given = parser.parse_args(arguments)
    if not given.file.name.endswith((".tar.gz", ".tgz")):
        parser.error(f"{given.file}: Spark unpacks by the name, which must end in .tar.gz or .tgz")
    if not given.file.parent.is_dir():
        raise ShardfmError(f"cannot write {given.file}: {given.file.parent} is not a directory")

    from shardfm.core.storage import Location
    from shardfm.driver.file_output import FileOutput

    target = Location.of(given.file.absolute())
    output = FileOutput(
        target, given.replace, "an archive", lambda file: _is_own_archive(file.path)
    )
    with output.stage() as temporary_file:
        pack(Path(temporary_file.path))
    option = shlex.quote(f"-Dshardfm.python.archive={given.file}")
    megabytes = given.file.stat().st_size / 1e6
    print(f"Packed {megabytes:.0f} MB for hosts with {_PYTHON}. Give jobs {option}")
