"""The package is whole and declares what it needs. tests/pip_route.py installs it without Detectron2."""

import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.pip_route import ROOT, copy_source

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
HOMES = PYPROJECT["tool"]["setuptools"]["package-dir"]
EXTRAS = [
    line
    for name, lines in PYPROJECT["project"]["optional-dependencies"].items()
    if name != "dev"
    for line in lines
]
DECLARED = {
    canonicalize_name(Requirement(line).name) for line in PYPROJECT["project"]["dependencies"] + EXTRAS
}


def test_an_installed_copy_is_whole_and_trains_and_evaluates(options, tmp_path):
    source, site = copy_source(tmp_path / "source"), tmp_path / "site"
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([sys.executable, "-m", "pip", "-q", "install", *offline, "-t", site, source], check=True)

    def files(folder):
        paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(folder) for path in paths}

    for name, home in HOMES.items():
        assert files(site / name) == files(source / home)

    def python(*args):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *args], cwd=tmp_path, env=env, text=True)

    assert python("-c", "import cpe_wsod; print(cpe_wsod.CONFIGS)").startswith(str(site))
    trained = python(site / "bin/cpe", "train", "--config-file", "voc07.yaml", *options)
    scored = python(site / "bin/cpe", "train", "--config-file", "run/config.yaml", "--eval-only")
    assert "CorLoc" in scored and scored.splitlines()[-1] == trained.splitlines()[-1]


def test_every_imported_library_is_declared():
    graph = grimp.build_graph(*HOMES, include_external_packages=True, cache_dir=None)
    imported = {module for module in graph.modules if "." not in module} - {*HOMES, *sys.stdlib_module_names}
    providers = packages_distributions()
    assert "torch" in imported
    undeclared = {m for m in imported if not DECLARED & set(map(canonicalize_name, providers.get(m, [m])))}
    assert undeclared == {"detectron2"}
