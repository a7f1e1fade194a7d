import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Tests run side by side, and many start processes of their own.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["CPE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def toy(tmp_path_factory, private_cache):
    """A small generated VOC folder's split files, by name."""
    from cpe_wsod.toy_data import write_split

    folder = tmp_path_factory.mktemp("toy")
    return {"train": write_split(folder, "train", 12, seed=0), "val": write_split(folder, "val", 5, seed=1)}


@pytest.fixture
def options(toy, tmp_path):
    """KEY VALUE options that shrink any config to a few quick updates on the toy data."""
    from tests.runs import TINY

    return [
        *TINY,
        "DATASETS.TRAIN",
        str(toy["train"]),
        "DATASETS.TEST",
        str(toy["val"]),
        "OUTPUT_DIR",
        str(tmp_path / "run"),
    ]


@pytest.fixture
def probed(options, tmp_path, monkeypatch):
    """`options` with an outside plug-in that $PROBE steers: see tests/probe.py."""
    from tests.processes import probe_in

    monkeypatch.setenv("PROBE_FOLDER", str(tmp_path))
    with probe_in(tmp_path) as more:
        yield [*options, *more]
