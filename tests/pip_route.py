"""`make test-pip`: install with pip where there is no Detectron2 and no compiler, and use every command.

Run it with a Python that lacks Detectron2. If that Python has torch, pip need not download it.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
import venv
from pathlib import Path

from tests.tiny_fit import TINY_FIT

ROOT = Path(__file__).parents[1]
NOT_SOURCE = shutil.ignore_patterns(
    ".*", "output", "datasets", "build", "dist", "carry", "*.egg-info", "__pycache__"
)
PICTURES = """
from pathlib import Path
from cpe_wsod.toy_data import write_split
write_split(Path("toy"), "train", 8, seed=0)
write_split(Path("toy"), "val", 3, seed=1)
"""
TRAIN, VAL = (f"toy/ImageSets/Main/{split}.txt" for split in ("train", "val"))


def copy_source(folder):
    """The working tree without build products, which could hide a file that the package lacks."""
    return shutil.copytree(ROOT, folder, ignore=NOT_SOURCE)


class Environment:
    """A new virtual environment in `folder`, whose compilers fail."""

    def __init__(self, folder):
        builder = venv.EnvBuilder(system_site_packages=True, symlinks=os.name != "nt", with_pip=True)
        builder.create(folder / "venv")
        self.scripts, self.cwd = builder.ensure_directories(folder / "venv").bin_path, folder
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.variables |= {"CC": "false", "CXX": "false", "PYTHONNOUSERSITE": "1"}
        self.variables["CPE_CACHE"] = str(folder / "cache")

    def run(self, program, *args, succeeds=True):
        """Returns the command's stdout, or its stderr if it is meant to fail."""
        command, start = [shutil.which(program, path=self.scripts), *map(str, args)], time.monotonic()
        done = subprocess.run(
            command, cwd=self.cwd, env=self.variables, capture_output=True, text=True, errors="replace"
        )
        summary = " ".join(f"{program} {' '.join(command[1:])}".split())[:90]
        print(f"{time.monotonic() - start:5.0f} s  {summary}", flush=True)
        assert (done.returncode == 0) == succeeds, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done.stdout if succeeds else done.stderr

    def pip(self, *args):
        return self.run("python", "-m", "pip", *args)


def use_every_command(environment):
    run, work = environment.run, environment.cwd
    assert "No module named 'detectron2'" in run("python", "-c", "import detectron2", succeeds=False)
    assert "site-packages" in run("python", "-c", f"{PICTURES}import cpe_wsod; print(cpe_wsod.__file__)")

    assert "8 images" in run("cpe", "check", TRAIN)
    run("cpe", "fit", TRAIN, "--val", VAL, "--output", "run", "--set", *TINY_FIT)
    stored = json.loads((work / "run/eval/val/scores.json").read_bytes())

    run("cpe", "predict", "run", VAL, "--output", "predicted")
    assert len(list((work / "predicted/pictures").rglob("*.jpg"))) == 3
    assert json.loads((work / "predicted/detections.json").read_bytes())
    scores = json.loads(run("cpe", "score", VAL, "predicted/detections.json", "--json"))
    assert abs(scores["mAP"] - stored["mAP"]) < 0.1, (scores, stored)

    run("cpe", "export", "run", TRAIN, "--format", "coco", "--output", "exported")
    exported = [json.loads(path.read_bytes()) for path in (work / "exported").rglob("*.json")]
    assert any(content.get("annotations") for content in exported)

    (work / "run/report.html").unlink()
    assert f"{stored['mAP']:.1f}" in run("cpe", "report", "run")
    assert b"redcap" in (work / "run/report.html").read_bytes()

    assert "review.html" in run("cpe", "review", "run")

    message = run("cpe", "train", "--config-file", "voc07.yaml", "DATASETS.TRAIN", TRAIN, succeeds=False)
    assert "Detectron2" in message and "install" in message.lower() and "Traceback" not in message, message


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        source, environment = copy_source(folder / "source"), Environment(folder)
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Source"]):
            subprocess.run([*git, *step], check=True)
        environment.pip("wheel", "--no-deps", "--wheel-dir", folder, source)
        (wheel,) = folder.glob("*.whl")

        for route, package in (("wheel", wheel), ("git", f"git+{source.as_uri()}")):
            environment.cwd = folder / route
            environment.cwd.mkdir()
            environment.pip("install", "--no-compile", package)
            use_every_command(environment)
            environment.pip("uninstall", "--yes", "cpe-wsod")
    print("Both ways of installing work without Detectron2.")


if __name__ == "__main__":
    main()
