import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def fit_run_1(tmp_path):
    """A whole run folder of format 1, as `cpe fit` wrote it in release 0.1.0, with `photos/` beside it.

    The backbone is timm's test_vit with random weights. The photos are generated, and 7.png holds 12-bit
    values in a 16-bit file. It was fitted in /data, so its paths lead nowhere. Never write it again.
    """
    with tarfile.open(Path(__file__).with_name("fit_run_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run"
