"""The wheel's content, and upgrading from one wheel to another."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
from support import PATIENCE, ROOT
from test_layout import PACKAGES

pytestmark = pytest.mark.slow

# The kernel is defined in features/cells.py, and inlines `mix` from keys.py.
RUN_KERNEL = """
import numpy as np
from shardfm.core.features import cells
from shardfm.core.keys import mix

ids = np.array([[7]], np.uint64)
kernel_key = cells.whole_keys(ids, np.zeros(1, np.uint64)).item()
print(kernel_key, mix(ids).item(), sum(cells._whole_keys.stats.cache_hits.values()))
"""


def run_python(*arguments, executable=sys.executable, **variables):
    process = subprocess.run(
        [executable, *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def build_wheel(directory, replacements=()):
    """Build from a copy of the source, after applying each (file, old text, new text)."""
    source_directory = directory / "source"
    for name in PACKAGES:
        shutil.copytree(
            ROOT / name, source_directory / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for path in (ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICENSE*")):
        shutil.copy(path, source_directory)
    for name, old_text, new_text in replacements:
        path = source_directory / name
        path.write_text(path.read_text().replace(old_text, new_text, 1))
    flags = "--no-deps", "--no-build-isolation", "--wheel-dir", directory
    run_python("-m", "pip", "wheel", *flags, source_directory)
    (wheel_path,) = directory.glob("*.whl")
    return wheel_path


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


def test_a_wheel_holds_every_source_file(wheel_path):
    expected = {
        f"{package}/{path.relative_to(ROOT / name)}"
        for name, package in PACKAGES.items()
        for path in (ROOT / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel_path) as archive:
        actual = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {"shardfm/proto/ps.proto", "shardfm/py.typed"} <= actual
    assert actual == expected


def test_an_upgrade_recompiles_kernels_whose_inlined_helper_changed(wheel_path, tmp_path):
    venv.create(tmp_path / "environment", symlinks=True)
    executable = tmp_path / "environment/bin/python"

    def upgrade_to(path):
        flags = "--upgrade", "--no-index", "--no-deps", "--no-compile"
        run_python("-m", "pip", "--python", executable, "install", *flags, path)

    def run_kernel():
        variables = {"PYTHONPATH": sysconfig.get_path("purelib"), "NUMBA_CACHE_DIR": ""}
        output = run_python("-c", RUN_KERNEL, executable=executable, **variables)
        return tuple(map(int, output.split()))

    upgrade_to(wheel_path)
    old_key, _, _ = run_kernel()
    assert run_kernel() == (old_key, old_key, 1)

    replacements = [
        ("core/keys.py", "0xBF58476D1CE4E5B9", "0xBF58476D1CE4E5BB"),
        ("pyproject.toml", '\nversion = "', '\nversion = "1!'),
    ]
    upgrade_to(build_wheel(tmp_path / "next", replacements))
    kernel_key, expected_key, cache_hit_count = run_kernel()
    assert kernel_key == expected_key != old_key
    assert cache_hit_count == 0
    assert len(list(tmp_path.glob("environment/**/features/__pycache__/kernels-*"))) == 1
