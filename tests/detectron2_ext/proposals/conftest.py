import numpy as np
import pytest
from PIL import Image

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.images import inspect_images


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CPE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def photos(tmp_path):
    """`photos(n)` writes n different 48 x 32 pictures into tmp_path/images and gives their records."""

    def make(count, seed=0):
        (tmp_path / "images").mkdir(exist_ok=True)
        records = []
        for i in range(count):
            blocks = np.random.default_rng([seed, i]).integers(0, 256, (4, 6, 3), np.uint8)
            path = tmp_path / "images" / f"{i:06}.png"
            Image.fromarray(blocks.repeat(8, 0).repeat(8, 1)).save(path)
            records.append(Record(path.stem, path.name, str(path), None))
        return inspect_images(records)

    return make
