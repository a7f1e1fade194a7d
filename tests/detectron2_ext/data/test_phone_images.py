"""HEIC and AVIF. turned.heic is `stored()`, saved by pillow-heif with EXIF orientation 6."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from detectron2_ext.data import decoding
from detectron2_ext.data.export_images import plan_image
from detectron2_ext.data.images import inspect_images, read_image, usable_images
from detectron2_ext.data.load import load_dataset


def stored():
    image = Image.new("RGB", (64, 32), "blue")
    image.paste("red", (0, 0, 32, 16))
    return image


@pytest.fixture(params=["a.HEIC", "renamed_heic.jpg", "a.avif"])
def photo(request, tmp_path):
    path = tmp_path / request.param
    if path.suffix == ".avif":
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        stored().save(path, exif=exif.tobytes())
    else:
        shutil.copy(Path(__file__).with_name("turned.heic"), path)
    return path


def is_upright(pixels):
    expected = np.rot90(np.asarray(stored()), -1).astype(int)
    return pixels.shape == expected.shape and np.abs(pixels - expected).mean() < 8


def test_it_is_turned_once_and_exported_as_an_upright_jpeg(photo, tmp_path):
    (record,) = inspect_images(load_dataset(str(tmp_path)).records)
    assert (record.width, record.height) == (32, 64) and is_upright(record.read())
    plan = plan_image(record, link=True, only_jpeg=False)
    plan.write(target := tmp_path / f"out{plan.suffix}")
    with Image.open(target) as image:
        assert image.format == "JPEG" and is_upright(np.asarray(image))
    assert is_upright(read_image(target))


def test_a_truncated_one_is_named(photo, tmp_path):
    photo.write_bytes(photo.read_bytes()[:-20])
    records, errors = usable_images(load_dataset(str(tmp_path)).records)
    assert not records and "damaged" in errors[0].reason


def test_without_pi_heif_only_heic_is_refused(photo, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "find_spec", lambda name: None)
    records, errors = usable_images(load_dataset(str(tmp_path)).records)
    if photo.suffix == ".avif":
        assert len(records) == 1 and not errors
    else:
        assert not records and "use Python 3.14" in errors[0].reason
