import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from detectron2_ext.data import decoding, images
from detectron2_ext.data.dataset import Record
from detectron2_ext.data.images import as_rgb, inspect_images, read_image
from detectron2_ext.utils.errors import InputError

# How to show pixels that are stored under each EXIF orientation, from the standard's table.
SHOW = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a),
}


def record(path):
    return Record(path.stem, path.name, str(path), ())


def noise(path, size=(64, 48), seed=0):
    pixels = np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path)
    return path


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", SHOW)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_images_are_upright(tmp_path, suffix, orientation, mode):
    stored = np.kron(np.array([[0, 50, 100], [150, 200, 250]], np.uint8), np.ones((16, 16), np.uint8))
    exif = Image.Exif()
    exif[274] = orientation
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(stored).convert(mode).save(path, exif=exif, lossless=True)
    expected = SHOW[orientation](stored)
    assert np.abs(read_image(path)[..., 1].astype(int) - expected).max() <= 6
    (seen,) = inspect_images([record(path)])
    assert (seen.height, seen.width) == expected.shape


def test_a_broken_exif_block_leaves_the_picture_usable(tmp_path):
    path = tmp_path / "a.jpg"
    Image.new("RGB", (30, 20)).save(path, exif=b"Exif\0\0not a TIFF header", dpi=(72, 72))
    assert read_image(path).shape == (20, 30, 3)
    assert inspect_images([record(path)])[0].width == 30


@pytest.mark.parametrize(
    ("mode", "value", "suffix", "rgb"),
    [
        ("L", 77, "jpg", (77, 77, 77)),
        ("1", 1, "png", (255, 255, 255)),
        ("P", (10, 200, 30), "png", (10, 200, 30)),
        ("CMYK", (255, 0, 0, 0), "jpg", (0, 255, 255)),
        ("RGBA", (10, 200, 30, 255), "png", (10, 200, 30)),
        ("RGBA", (10, 200, 30, 0), "png", (255, 255, 255)),
        ("LA", (0, 128), "png", (127, 127, 127)),
        ("I;16", 100 * 257, "png", (100, 100, 100)),
        ("I;16", 100 * 257, "tif", (100, 100, 100)),
        ("I;16", 100 * 257, "pgm", (100, 100, 100)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, mode, value, suffix, rgb):
    path = tmp_path / f"a.{suffix}"
    Image.new(mode, (20, 10), value).save(path)
    pixels = read_image(path)
    assert pixels.shape == (10, 20, 3) and pixels.dtype == np.uint8 and pixels.flags.writeable
    assert np.abs(pixels.astype(int) - rgb).max() <= 1
    assert inspect_images([record(path)])[0].width == 20


def test_float_images_are_stretched():
    assert as_rgb(Image.fromarray(np.array([[0, 0.1, 0.5]], np.float32)))[0, :, 0].tolist() == [0, 51, 255]


def test_a_large_photo_keeps_its_size(tmp_path):
    path = tmp_path / "a.jpg"
    Image.new("RGB", (4000, 3000)).save(path)
    (seen,) = inspect_images([record(path)])
    assert (seen.width, seen.height) == (4000, 3000)
    assert hashlib.sha256(path.read_bytes()).hexdigest().startswith(seen.digest) and seen.digest
    assert read_image(path).shape == (3000, 4000, 3)


def test_one_error_names_every_bad_image(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 10_000)
    noise(tmp_path / "good.jpg")
    noise(tmp_path / "huge.png", (101, 100))
    (tmp_path / "text.jpg").write_text("<html>")
    for name in ("cut.jpg", "cut.png"):
        path = noise(tmp_path / name)
        path.write_bytes(path.read_bytes()[:-200])
    names = ("good.jpg", "huge.png", "text.jpg", "cut.jpg", "cut.png", "gone.jpg")
    with pytest.raises(InputError, match="5 of 6 images") as caught:
        inspect_images([record(tmp_path / name) for name in names])
    for part in (
        "huge.png: over",
        "text.jpg: damaged",
        "cut.jpg: trunc",
        "cut.png: trunc",
        "gone.jpg: missing",
    ):
        assert part in str(caught.value)
    assert "good" not in str(caught.value)


def test_a_size_that_the_annotation_contradicts_is_refused(tmp_path):
    plain = record(noise(tmp_path / "a.jpg"))
    assert inspect_images([replace(plain, width=64, height=48)]) == inspect_images([plain])
    with pytest.raises(InputError, match=r"a\.jpg.*48 x 64.*64 x 48.*EXIF"):
        inspect_images([replace(plain, width=48, height=64)])


@pytest.fixture
def examined(monkeypatch):
    paths, examine = [], images._examine
    monkeypatch.setattr(images, "_examine", lambda path, *more: paths.append(path) or examine(path, *more))
    return paths


def test_results_are_remembered_until_the_file_changes(tmp_path, monkeypatch, examined):
    monkeypatch.setattr(images, "SETTLE_SECONDS", 0)
    path = noise(tmp_path / "a.bmp")
    first = inspect_images([record(path)])
    assert inspect_images([record(path)]) == first and len(examined) == 1

    before = path.stat()
    noise(path, (48, 64), seed=1)
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.touch()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    (second,) = inspect_images([record(path)])
    assert second.width == 48 and second.digest != first[0].digest


def test_a_file_that_was_just_written_is_not_remembered(tmp_path, monkeypatch, examined):
    monkeypatch.setattr(images, "SETTLE_SECONDS", 3600)
    records = [record(noise(tmp_path / "a.png"))]
    assert inspect_images(records) == inspect_images(records)
    assert len(examined) == 2


def test_callers_at_once_and_a_damaged_memory_agree(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "SETTLE_SECONDS", 0)
    records = [record(noise(tmp_path / f"{i}.png", (10 + i, 10))) for i in range(8)]
    images._cache_file(str(tmp_path)).write_text('{"0.png": [')
    with ThreadPoolExecutor(4) as pool:
        for seen in pool.map(inspect_images, [records] * 4):
            assert [item.width for item in seen] == list(range(10, 18))
