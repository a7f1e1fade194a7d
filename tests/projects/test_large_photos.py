"""A large JPEG is decoded once, at a reduced size, and alike in training, `Detector` and `cpe predict`."""

import json
import pickle

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile

from cpe_core.models.sample import View
from cpe_wsod import Detector, predict_images
from detectron2_ext.data.dataset import Record
from detectron2_ext.data.decoding import read_image
from detectron2_ext.data.images import inspect_images, usable_images
from detectron2_ext.engine.pixels import read_views, reduction
from tests.tiny_fit import TINY_FIT
from tests.untrained import untrained_run


def save(path, size, orientation=1):
    """Smooth colours, with sharp edges."""
    blocks = np.random.default_rng(0).integers(0, 256, (9, 13, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST).save(path, exif=exif, quality=95)
    return path


def record_of(path):
    return Record(path.name, path.name, str(path), None)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return Detector(untrained_run(tmp_path_factory.mktemp("run"), *TINY_FIT))


@pytest.mark.parametrize(
    ("original", "side", "factor"),
    [(640, 224, 1), (1999, 224, 1), (2000, 616, 2), (4032, 616, 4), (4032, 1232, 2), (9000, 616, 8)],
)
def test_the_reduction_leaves_more_pixels_than_the_view_needs(original, side, factor):
    assert reduction(View.of((original // 2, original), side, False)) == factor


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_reduced_decode_is_upright_and_in_the_same_frame(tmp_path, orientation):
    path = save(tmp_path / "a.jpg", (401, 297), orientation)  # its last blocks are mostly padding
    reduced = read_image(path, reduction=8)
    assert reduced.shape[:2] == ((51, 38) if orientation > 4 else (38, 51))
    wanted = Image.fromarray(read_image(path)).resize(reduced.shape[1::-1], Image.Resampling.BILINEAR)
    assert np.abs(reduced - np.array(wanted, int)).mean() < 5


def test_slivers_and_other_formats(tmp_path):
    assert read_image(save(tmp_path / "a.jpg", (4000, 1)), reduction=4).shape == (1, 4000, 3)
    assert read_image(save(tmp_path / "a.png", (40, 32)), reduction=4).shape == (32, 40, 3)


@pytest.mark.parametrize("sides", [[160], [160, 704]])  # the second needs two decodes
def test_every_way_gives_the_same_boxes(detector, tmp_path, sides):
    path, detector = save(tmp_path / "a.jpg", (2051, 1000), orientation=6), Detector(detector.run)
    detector.mapper.choices = [(side, False) for side in sides]
    (record,) = inspect_images([record_of(path)])
    for view, image in zip(detector.mapper.views(record), detector.load(path)[0].images, strict=True):
        assert image.equal(read_views(record, [view])[0])  # as in training
    prediction = detector(path)
    written = predict_images(detector, path, tmp_path / "out")
    assert [row["score"] for row in json.loads(written.path.read_text())] == prediction.scores.tolist()
    assert Image.open(tmp_path / "out/pictures/a.jpg").size == (
        (500, 1026) if sides == [160] else (1000, 2051)
    )

    whole = read_image(path)
    path.unlink()
    assert np.array_equal(pickle.loads(pickle.dumps(prediction)).image, whole)
    assert prediction.confident().draw().size == (1000, 2051)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_the_picture_has_its_boxes_in_place(detector, tmp_path, name):
    path = save(tmp_path / name, (2400, 1200))
    prediction = detector(path)
    predict_images(detector, path, tmp_path / "out", threshold=float(prediction.scores[2]))
    picture = np.array(Image.open(tmp_path / "out/pictures/a.jpg"), int)
    drawn, plain = (np.array(prediction.confident(t).draw(1200)) for t in (prediction.scores[2], 1))
    assert np.abs(picture - drawn)[(drawn != plain).any(2)].mean() < 10


def test_predicting_decodes_once_and_training_still_checks_the_whole_file(detector, tmp_path, monkeypatch):
    monkeypatch.setattr("detectron2_ext.data.images.SETTLE_SECONDS", 0)
    path, decoded, load = save(tmp_path / "a.jpg", (2200, 1000)), [], ImageFile.ImageFile.load
    monkeypatch.setattr(
        ImageFile.ImageFile, "load", lambda x: decoded.extend([x.size] * bool(x.tile)) or load(x)
    )
    predict_images(detector, path, tmp_path / "out")
    assert decoded == [(1100, 500)]
    inspect_images([record_of(path)])
    assert len(decoded) == 2
    path.write_bytes(path.read_bytes()[:-999])
    assert "truncated" in usable_images([record_of(path)], quick=True)[1][0].reason
