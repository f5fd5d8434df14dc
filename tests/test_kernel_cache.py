"""Kernels on hosts where the usual cache folders cannot be written."""

import os
import subprocess
import sys
import zipfile

import pytest
from support import PATIENCE

SOURCE = "from shardfm.core.jit import kernel\n@kernel\ndef add(x):\n    return x + {}\n"
# Root may write anywhere, so the folders are made unusable by a file in their place.
RUN = """
import tempfile
tempfile.tempdir = {temporary!r}
from sums import add
print(add(1), sum(add.stats.cache_hits.values()))
"""


def place(path, term=1):
    """A module with a kernel, in a zip or in a folder that takes no cache."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("sums.py", SOURCE.format(term))
    else:
        path.mkdir()
        (path / "sums.py").write_text(SOURCE.format(term))
        (path / "__pycache__").touch()
    return path


def result_and_hits(module, temporary):
    unusable = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    done = subprocess.run(
        [sys.executable, "-c", RUN.format(temporary=str(temporary))],
        env=os.environ | unusable | {"PYTHONPATH": str(module)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return tuple(map(int, done.stdout.split()))


@pytest.mark.parametrize("name", ["code", "code.zip"])
def test_kernels_run_where_nothing_can_be_written(tmp_path, name):
    assert result_and_hits(place(tmp_path / name), os.devnull) == (2, 0)


def test_the_temporary_folder_serves_the_same_code_at_any_path(tmp_path):
    assert result_and_hits(place(tmp_path / "first"), tmp_path) == (2, 0)
    assert result_and_hits(place(tmp_path / "second.zip"), tmp_path) == (2, 1)
    assert result_and_hits(place(tmp_path / "changed.zip", term=5), tmp_path) == (6, 0)


def test_a_folder_that_others_can_write_to_is_not_used(tmp_path):
    shared = tmp_path / f"shardfm-kernels-{os.getuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    assert result_and_hits(place(tmp_path / "code"), tmp_path) == (2, 0)
    assert not any(shared.iterdir())
