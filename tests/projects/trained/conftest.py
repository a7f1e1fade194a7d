import shutil

import pytest

from cpe_wsod.cli import main
from tests.runs import TINY, train


@pytest.fixture(scope="session")
def trained(toy, tmp_path_factory):
    """A tiny CPE run, evaluated on its training set and on `val`. Tests do not change it."""
    data = ["DATASETS.TRAIN", str(toy["train"]), "DATASETS.TEST", [str(toy["train"]), str(toy["val"])]]
    return train([*TINY, *data], "OUTPUT_DIR", tmp_path_factory.mktemp("trained") / "run")[0]


@pytest.fixture
def run(trained, tmp_path):
    """A copy of it in another place."""
    return shutil.copytree(trained, tmp_path / "moved")


@pytest.fixture
def photos(toy):
    return sorted((toy["val"].parents[2] / "JPEGImages").glob("val_*.jpg"))


@pytest.fixture
def cpe(capsys):
    """Runs the command, and returns what it printed."""

    def call(*args):
        capsys.readouterr()
        main([str(arg) for arg in args])
        return capsys.readouterr()

    return call
