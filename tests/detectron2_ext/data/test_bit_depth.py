import hashlib
import json
import os

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from cpe_core.models.sample import View
from detectron2_ext.data import images
from detectron2_ext.data.dataset import Record
from detectron2_ext.data.images import as_rgb, inspect_images, read_image
from detectron2_ext.engine.feature_cache import FeatureCache
from detectron2_ext.proposals.search import selective_search
from detectron2_ext.proposals.source import get_proposals
from detectron2_ext.utils.files import cache_dir

KINDS = [
    *((suffix, ()) for suffix in ("png", "pnm")),
    *(("tif", (cv2.IMWRITE_TIFF_COMPRESSION, method)) for method in (1, 5)),  # none and LZW
]


def picture(colour):
    """uint8 [60, 80, 3] that uses 0 and 255."""
    pixels = np.random.default_rng(0).integers(0, 256, (15, 20, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    pixels[:4, :4], pixels[-4:, -4:] = 0, 255
    return pixels if colour else pixels[..., :1].repeat(3, 2)


def write(path, samples, options=()):
    """OpenCV writes what Pillow cannot. Equal channels are written as grey."""
    grey = (samples == samples[..., :1]).all()
    order = [2, 1, 0, 3][: samples.shape[2]]
    assert cv2.imwrite(str(path), samples[..., 0] if grey else samples[..., order], list(options))
    return path


@pytest.mark.parametrize(("suffix", "options"), KINDS)
@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (4, 0), (16, 0), (64, 0), (2, 29_000), (257, 0)])
def test_the_range_in_use_becomes_the_clean_picture(tmp_path, suffix, options, colour, scale, offset):
    clean = picture(colour)
    samples = clean.astype(np.uint16) * scale + offset
    path = write(tmp_path / f"a.{suffix}", samples, options)
    assert np.array_equal(read_image(path), clean)
    assert np.array_equal(as_rgb(Image.open(path)), clean)
    assert np.abs(read_image(path, stretch=False) - (samples >> 8).astype(int)).max() <= (suffix == "pnm")


@pytest.mark.parametrize("colour", [False, True])
def test_ordinary_pictures_in_16_bits_keep_their_tones(tmp_path, colour):
    dim = picture(colour) // 4 + 20
    for scale in (256, 257):
        assert np.array_equal(read_image(write(tmp_path / "a.png", dim.astype(np.uint16) * scale)), dim)
    photo = dim * np.uint8(3)
    assert np.array_equal(read_image(write(tmp_path / "a.png", photo.astype(np.uint16) * 256 + 99)), photo)


@pytest.mark.parametrize(
    ("dtype", "offset", "faults"),
    [
        (np.uint16, 7000, (0, 65535, 16383, 3)),
        (np.int16, -300, (-32768, 32767)),
        (np.int32, 100_000, (-1, 2**31 - 1)),
        (np.float32, 290, (np.nan, np.inf, -9999)),
    ],
)
def test_hot_and_dead_pixels_do_not_defeat_the_stretch(tmp_path, dtype, offset, faults):
    clean = picture(False)
    samples = clean.astype(dtype) * 2 + offset
    samples[30, : len(faults)] = np.array(faults, dtype)[:, None]
    assert cv2.imwrite(str(tmp_path / "a.tif"), samples[..., 0])
    assert np.array_equal(np.delete(read_image(tmp_path / "a.tif"), 30, 0), np.delete(clean, 30, 0))


def test_a_border_without_readings_and_a_small_warm_object():
    samples = picture(False)[..., 0].astype(np.uint16) + 7000
    samples[:, 10:30] = 0
    assert np.array_equal(as_rgb(Image.fromarray(samples))[:, 30:], picture(False)[:, 30:])
    flat = np.full((200, 200), 7000, np.uint16)
    flat[5:8, 5:8] = 7050
    assert np.array_equal(as_rgb(Image.fromarray(flat))[..., 0], (flat > 7000) * 255)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_transparency_and_rotation_apply_to_deep_images(tmp_path, suffix):
    clean = picture(True)
    samples = np.dstack([clean.astype(np.uint16) * 16, np.full(clean.shape[:2], 65535, np.uint16)])
    samples[8:12, :, 3], clean[8:12] = 0, 255
    assert np.array_equal(read_image(write(tmp_path / f"a.{suffix}", samples)), clean)
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(picture(False)[..., 0].astype(np.uint16) * 4).save(tmp_path / f"b.{suffix}", exif=exif)
    assert np.array_equal(read_image(tmp_path / f"b.{suffix}"), np.rot90(picture(False), -1))


def test_the_caches_keep_the_two_readings_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("CPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(images, "SETTLE_SECONDS", 0)
    paths = write(tmp_path / "a.png", picture(True) * np.uint16(4)), write(tmp_path / "b.png", picture(True))
    records = [Record(path.stem, path.name, str(path), None) for path in paths]
    digest = hashlib.sha256(paths[0].read_bytes()).hexdigest()[:32]
    # What the first release cached does not say how deep an image is.
    old = cache_dir("images") / f"{hashlib.sha256(os.fsencode(tmp_path)).hexdigest()[:32]}.json"
    old.write_text(json.dumps({"a.png": [images._stamp(str(paths[0])), 80, 60, digest]}))

    (crushed, plain), (stretched, also_plain) = inspect_images(records, False), inspect_images(records)
    assert crushed.digest == stretched.digest == digest
    assert crushed.read().max() == 3 and np.array_equal(stretched.read(), picture(True))
    for record in (crushed, stretched, crushed):
        assert np.array_equal(get_proposals([record])[0], selective_search(record.read()))
    cache, view = FeatureCache({}, ()), View.of((60, 80), 80, False)
    for record in (crushed, plain):
        cache.write(torch.ones(1), record, view)
    assert cache.read(stretched, view) is None and cache.read(also_plain, view) == 1
