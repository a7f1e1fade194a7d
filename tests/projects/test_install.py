"""The package works from outside the checkout, however it was installed."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.runs import ROOT

PIP = [sys.executable, "-m", "pip", "-q"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]
LEFT_OUT = shutil.ignore_patterns(".*", "output", "datasets", "build", "carry", "*.egg-info", "__pycache__")


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_trains_and_evaluates(route, options, tmp_path):
    source, site = shutil.copytree(ROOT, tmp_path / "source", ignore=LEFT_OUT), tmp_path / "site"
    if route == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "-w", tmp_path, source], check=True)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Source"]):
            subprocess.run([*git, *step], check=True)
        package = f"git+{source.as_uri()}"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, package], check=True)

    def files(folder):
        return {p.relative_to(folder) for p in folder.rglob("*") if p.suffix in (".py", ".yaml", ".html")}

    homes = {"cpe_core": "cpe_core", "detectron2_ext": "detectron2_ext", "cpe_wsod": "projects/cpe"}
    assert all(files(site / name) == files(source / home) for name, home in homes.items())
    shutil.rmtree(source)

    def python(*args):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *args], cwd=tmp_path, env=env, text=True)

    assert python("-c", "import cpe_wsod; print(cpe_wsod.CONFIGS)").startswith(str(site))
    trained = python(site / "bin/cpe", "train", "--config-file", "voc07.yaml", *options)
    scored = python(site / "bin/cpe", "train", "--config-file", "run/config.yaml", "--eval-only")
    assert "CorLoc" in scored and scored.splitlines()[-1] == trained.splitlines()[-1]
