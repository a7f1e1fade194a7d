"""Imports go one way: projects and slurm -> detectron2_ext -> cpe_core."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ABOVE = {"cpe_wsod", "cpe_slurm", "projects", "slurm", "tests"}
FORBIDDEN = {
    "cpe_core": ABOVE | {"detectron2_ext", "detectron2", "fvcore", "yacs"},
    "detectron2_ext": ABOVE,
    "slurm": {"cpe_wsod", "projects", "tests"},
    "projects": {"tests"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_go_one_way(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    wrong = [(f, name) for f in files for name in imported(f) if name.split(".")[0] in FORBIDDEN[folder]]
    assert not wrong


def test_the_adapter_names_no_method():
    files = (ROOT / "detectron2_ext").rglob("*.py")
    assert not [(f, name) for f in files for name in imported(f) if name.startswith("cpe_core.methods.")]
