"""Which packages may import which."""

import ast
import importlib.util

import pytest
from support import ROOT, flags, python

MAY_IMPORT = {
    "core": ["core"],
    "proto": ["proto"],
    "ps": ["ps", "core", "proto"],
    "worker": ["worker", "core", "ps.client"],
    "driver": ["driver", "core", "proto", "ps", "worker"],
}
PACKAGES = {"api": "shardfm"} | {folder: f"shardfm/{folder}" for folder in MAY_IMPORT}


def imports_in(folder):
    """(file, dotted name) for each import, those inside functions too."""
    for path in (ROOT / folder).rglob("*.py"):
        package = ".".join(["shardfm", *path.relative_to(ROOT).parent.parts])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                yield from ((path.name, f"{module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    allowed = tuple(f"shardfm.{name}." for name in MAY_IMPORT[folder])
    guarded = {"shardfm", *PACKAGES} | (set() if folder == "driver" else {"pyspark", "py4j"})
    found = [(file, name) for file, name in imports_in(folder) if name.split(".")[0] in guarded]
    assert found
    assert [(file, name) for file, name in found if not f"{name}.".startswith(allowed)] == []


def modules_after(code):
    output = python(f"{code}\nimport sys\nprint(*sys.modules)")
    return set(output.splitlines()[-1].split())


def test_local_mode_imports_neither_pyspark_nor_grpc(clicks):
    commands = [
        ["train", *flags(train=clicks, save="model", epochs=1)],
        ["evaluate", *flags(validate=clicks, load="model")],
        ["predict", *flags(predict=clicks, load="model", out="out")],
    ]
    loaded = modules_after(f"from shardfm.driver.cli import run\nfor c in {commands}: run(c)")
    assert "shardfm.ps.shard" in loaded
    assert not loaded & {"pyspark", "py4j", "grpc"}


def test_scoring_imports_neither_the_driver_nor_grpc():
    loaded = modules_after("import shardfm.worker.scoring")
    assert "shardfm.core.models" in loaded
    assert not loaded & {"shardfm.driver", "grpc", "pyspark"}


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["options"]])
def test_help_imports_nothing_heavy(arguments):
    loaded = modules_after(f"from shardfm.driver.cli import run\nrun({arguments})")
    assert "shardfm.driver.options.table" in loaded
    assert not loaded & {"numpy", "numba", "pyarrow", "grpc", "pyspark"}
