import json
import shutil

import numpy as np
import pytest
import yaml
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.images import inspect_images, read_image
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.writers import WRITERS

CLASSES = ("<script>&", "=1+1", "a/b: #c", "no", "猫")
NAMES = (
    "a.jpg",
    "a.JPG",
    "A.png",
    "x/a.jpg",
    "x_a.jpg",
    "../up 1.jpg",
    "images/<b>&猫.jpg.bmp",
    ".turned.jpg",
)


@pytest.fixture
def awkward(tmp_path):
    """A dataset of odd names and formats, and two boxes in each image but the first."""
    rng, records, found = np.random.default_rng(0), [], []
    for row, name in enumerate(NAMES):
        path, exif = tmp_path / f"{row}.{name.rpartition('.')[2]}", Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if "turned" in name else 1
        Image.linear_gradient("L").resize((400 + row, 300)).convert("RGB").save(path, exif=exif)
        records.append(Record(name, name, str(path), None))
        boxes = np.float32([np.sort(rng.uniform(0, 300, (2, 2)), 0).ravel(), [0, 0, 300, 300]])
        found.append(Detections(boxes, np.float32([0.9, 0.8]), rng.permutation(5)[:2])[: 2 * bool(row)])
    dataset = Dataset("odd", str(tmp_path), "voc07", (), (), tuple(inspect_images(records)), None)
    return dataset, Results(CLASSES, (3, 7, 90, 1, 2), found)


def read_ours(main):
    dataset = load_dataset(str(main))
    for record, truth in zip(inspect_images(dataset.records), dataset.truth, strict=True):
        yield record.path, truth.boxes, [dataset.classes[c] for c in truth.classes]


def read_pycocotools(main):
    coco = COCO(main)
    assert sorted(coco.cats) == [1, 2, 3, 7, 90]
    for key, image in coco.imgs.items():
        own = coco.loadAnns(coco.getAnnIds(key))
        boxes = [(x, y, x + w, y + h) for x, y, w, h in (each["bbox"] for each in own)]
        yield (
            main.parent / "images" / image["file_name"],
            boxes,
            [coco.cats[x["category_id"]]["name"] for x in own],
        )


def read_yolo(main):
    data = yaml.safe_load(main.read_text())
    assert (main.parent / "classes.txt").read_text().splitlines() == list(data["names"].values())
    for name in json.loads((main.parent / "sources.json").read_text()):
        path = main.parent / data["train"] / name
        rows = np.float64((main.parent / "labels" / f"{path.stem}.txt").read_text().split()).reshape(-1, 5)
        centres, halves = rows[:, 1:3], rows[:, 3:] / 2
        boxes = np.hstack([centres - halves, centres + halves]) * np.tile(Image.open(path).size, 2)
        yield path, boxes, [data["names"][int(c)] for c in rows[:, 0]]


@pytest.mark.parametrize("link", [False, True])
@pytest.mark.parametrize(
    ("kind", "read"),
    [("coco", read_ours), ("coco", read_pycocotools), ("voc", read_ours), ("yolo", read_yolo)],
)
def test_exports_read_back_within_half_a_pixel(kind, read, link, awkward, tmp_path):
    dataset, results = awkward
    back = list(read(WRITERS[kind](tmp_path / "out", dataset, results, link)))
    for record, found, (path, boxes, names) in zip(dataset.records, results.detections, back, strict=True):
        np.testing.assert_allclose(np.reshape(boxes, (-1, 4)), found.boxes, rtol=0, atol=0.5)
        assert names == [CLASSES[c] for c in found.classes]
        for pixels in (np.array(Image.open(path)), read_image(path)):  # with and without heeding EXIF
            np.testing.assert_allclose(pixels.astype(int), read_image(record.path), atol=4)
    assert list(json.loads((tmp_path / "out/sources.json").read_text()).values()) == list(NAMES)
    files = [str(path).lower() for path in (tmp_path / "out").rglob("*.*")]
    assert len(set(files)) == len(files) and all(str(path).lower() in files for path, _, _ in back)
    assert any(path.is_symlink() for path in (tmp_path / "out").rglob("*")) == link


def test_the_command_boxes_each_tag_and_nothing_else(cpe, trained, toy, tmp_path):
    cpe("export", trained, toy["train"], "--format", "coco", "--output", tmp_path)
    source, exported = load_dataset(str(toy["train"])), load_dataset(str(tmp_path / "annotations.json"))
    assert exported.classes == source.classes and exported.truth
    assert [(r.name, r.tags) for r in exported.records] == [(r.name, r.tags) for r in source.records]
    with pytest.raises(SystemExit, match="not an empty folder"):
        cpe("export", trained, toy["train"], "--format", "coco", "--output", tmp_path)


def test_folders_that_are_no_classes_do_not_limit_the_boxes(cpe, run, photos, tmp_path, caplog):
    (tmp_path / "in/2024").mkdir(parents=True)
    shutil.copy(photos[0], tmp_path / "in/2024")
    thresholds = {"trained_on": True, "classes": {"redcap": 0, "bluebill": 1, "goldcrest": 1}}
    (run / "eval/thresholds.json").write_text(json.dumps(thresholds))
    cpe("export", run, tmp_path / "in", "--format", "voc", "--output", tmp_path / "out")
    assert load_dataset(str(tmp_path / "out/ImageSets/Main/train.txt")).classes == ("redcap",)
    assert "2024" in caplog.text
