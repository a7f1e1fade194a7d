"""Exported datasets, read back by our readers and by other tools."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.export_images import plan_image
from detectron2_ext.data.images import inspect_images, read_image
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.export_folder import export_folder
from detectron2_ext.evaluation.writers import WRITERS

CLASSES = ("<script>&", "=1+1", "a/b: #c", "no", "猫")
LABELMAP_CLASSES = ("background", "a, b", "c #1", "no", "猫")
NAMES = (
    "a.jpg",
    "a.JPG",
    "A.png",
    "x/a.jpg",
    "x_a.jpg",
    "../up 1.jpg",
    "images/<b>&猫.jpg.bmp",
    ".turned.jpg",
    "#1.jpg",
    "default/a.jpg",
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


def write(kind, output, dataset, results, link=False):
    images = [plan_image(record, link, only_jpeg=kind == "voc") for record in dataset.records]
    with export_folder(output) as folder:
        return output / WRITERS[kind](folder, dataset, results, images)


def without_boxes(*paths):
    records = inspect_images([Record(path.stem, path.name, str(path), None) for path in paths])
    empty = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, int))
    return Dataset("d", "d", "voc07", (), (), tuple(records), None), Results(
        ("a",), (1,), [empty] * len(paths)
    )


def read_ours(main):
    dataset = load_dataset(str(main))
    for record, truth in zip(inspect_images(dataset.records), dataset.truth, strict=True):
        yield record.path, truth.boxes, [dataset.classes[c] for c in truth.classes]


def read_pycocotools(main):
    coco = COCO(main)
    assert sorted(coco.cats) == [1, 2, 3, 7, 90]
    for key, image in coco.imgs.items():
        annotations = coco.loadAnns(coco.getAnnIds(key))
        boxes = [(x, y, x + w, y + h) for x, y, w, h in (each["bbox"] for each in annotations)]
        yield (
            main.parent / "images" / image["file_name"],
            boxes,
            [coco.cats[x["category_id"]]["name"] for x in annotations],
        )


def read_yolo(main):
    data = yaml.safe_load(main.read_text())
    assert (main.parent / "classes.txt").read_text().splitlines() == list(data["names"].values())
    for name in json.loads((main.parent / "sources.json").read_text()):
        path = main.parent / "images" / name
        assert [path.parent == main.parent / data[subset] for subset in ("train", "val")].count(True) == 1
        labels = (main.parent / "labels" / name).with_suffix(".txt")
        rows = np.float64(labels.read_text().split()).reshape(-1, 5)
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
    back = list(read(write(kind, tmp_path / "out", dataset, results, link)))
    for record, found, (path, boxes, names) in zip(dataset.records, results.detections, back, strict=True):
        np.testing.assert_allclose(np.reshape(boxes, (-1, 4)), found.boxes, rtol=0, atol=0.5)
        assert names == [CLASSES[c] for c in found.classes]
        for pixels in (np.array(Image.open(path)), read_image(path)):  # with and without heeding EXIF
            np.testing.assert_allclose(pixels.astype(int), read_image(record.path), atol=4)
    assert list(json.loads((tmp_path / "out/sources.json").read_text()).values()) == list(NAMES)
    files = [str(path).lower() for path in (tmp_path / "out").rglob("*.*")]
    assert len(set(files)) == len(files) and all(str(path).lower() in files for path, _, _ in back)
    assert any(path.is_symlink() for path in (tmp_path / "out").rglob("*")) == link


@pytest.mark.parametrize("classes", [CLASSES, LABELMAP_CLASSES, ("#a", "b", "c", "d", "background")])
@pytest.mark.parametrize(("kind", "importer"), [("coco", "coco_instances"), ("voc", "voc"), ("yolo", "yolo")])
def test_datumaro_reads_each_image_once_with_its_boxes(kind, importer, classes, awkward, tmp_path):
    """CVAT imports through a fork of Datumaro."""
    datumaro = pytest.importorskip("datumaro")
    (dataset, results), output = awkward, tmp_path / "out"
    write(kind, output, dataset, replace(results, classes=classes, category_ids=(0, 1, 2, 3, 4)))
    assert importer in datumaro.Environment().detect_dataset(str(output))
    imported = datumaro.Dataset.import_from(str(output), importer)
    labels = imported.categories()[datumaro.AnnotationType.label]
    items = {Path(item.media.path): item for item in imported}
    assert len(items) == len(imported) == len(NAMES)
    for name, expected in zip(
        json.loads((output / "sources.json").read_text()), results.detections, strict=True
    ):
        item = items[output / ("JPEGImages" if kind == "voc" else "images") / name]
        boxes = [each for each in item.annotations if isinstance(each, datumaro.Bbox)]
        corners = {labels[box.label].name: box.points for box in boxes}  # an image's classes all differ
        assert len(boxes) == len(expected)
        for label, box in zip(expected.classes, expected.boxes, strict=True):
            # Datumaro does not shift VOC's pixels, which count from 1.
            np.testing.assert_allclose(corners[classes[label]], box, atol=1.5 if kind == "voc" else 0.02)


def test_coco_has_what_cvat_needs(awkward, tmp_path):
    dataset, results = awkward
    main = write("coco", tmp_path / "out", dataset, replace(results, category_ids=(3, 0, 90, 1, 2)))
    [instances] = main.parent.rglob("*_*.json")  # CVAT's pattern
    assert instances == main.parent / "annotations/instances_default_2.json"  # since images/default exists
    assert instances.read_bytes() == main.read_bytes()
    content = json.loads(main.read_text())
    assert [category["id"] for category in content["categories"]] == [4, 1, 91, 2, 3]
    assert [each["segmentation"] for each in content["annotations"]] == [[]] * 18
    for (path, _, names), expected in zip(read_ours(instances), results.detections, strict=True):
        assert Path(path).is_file() and names == [CLASSES[c] for c in expected.classes]


def test_voc_declares_its_classes_in_a_file_that_can_hold_them(awkward, tmp_path):
    dataset, results = awkward
    main = write("voc", tmp_path / "plain", dataset, replace(results, classes=LABELMAP_CLASSES))
    labelmap = (tmp_path / "plain/labelmap.txt").read_text("utf-8")
    assert labelmap == "background:::\na, b:::\nc #1:::\nno:::\n猫:::\n"
    assert "#" not in main.read_text("utf-8")  # CVAT skips such lines
    for folder, name in (("colon", "a:b"), ("comment", "#1")):
        write("voc", tmp_path / folder, dataset, replace(results, classes=(name, *"bcde")))
        assert json.loads((tmp_path / folder / "dataset_meta.json").read_text())["labels"] == [name, *"bcde"]
        assert not (tmp_path / folder / "labelmap.txt").exists()


@pytest.mark.parametrize(("classes", "val"), [([0], "train"), ([0, 1], "train"), ([0, 0], "val")])
def test_a_tiny_yolo_export_has_images_in_both_subsets(classes, val, awkward, tmp_path, caplog):
    dataset, results = awkward
    boxes = [replace(results.detections[1][:1], classes=np.array([c])) for c in classes]
    main = write("yolo", tmp_path / "out", dataset.first(len(classes)), replace(results, detections=boxes))
    data = yaml.safe_load(main.read_text("utf-8"))
    assert (data["train"], data["val"]) == ("images/train", f"images/{val}")
    assert all(any((main.parent / data[subset]).iterdir()) for subset in ("train", "val"))
    assert ("No picture can be spared" in caplog.text) == (val == "train")


@pytest.mark.parametrize("kind", WRITERS)
def test_a_jpeg_that_ultralytics_would_rewrite_is_not_linked(kind, toy, tmp_path):
    photos = sorted(toy["val"].parents[2].glob("JPEGImages/*.jpg"))
    padded = tmp_path / "padded.jpg"
    padded.write_bytes(photos[1].read_bytes() + b"a phone's motion clip")
    write(kind, tmp_path / "out", *without_boxes(photos[0], padded), link=True)
    exported = {path.name: path for path in (tmp_path / "out").rglob("*.jpg")}
    assert exported[photos[0].name].samefile(photos[0])
    assert not exported["padded.jpg"].samefile(padded)
    assert exported["padded.jpg"].read_bytes() == padded.read_bytes()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_images_are_exported_with_their_contrast(bits, channels, name, tmp_path):
    ramp = np.tile(np.linspace(0, 1, 256)[:, None], (16, 1, channels))
    cv2.imwrite(str(tmp_path / name), (ramp * (2**bits - 1)).astype(np.uint16))
    write("coco", tmp_path / "out", *without_boxes(tmp_path / name), link=True)
    pixels = cv2.imread(str(tmp_path / "out/images/a.png"), cv2.IMREAD_UNCHANGED)
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, np.broadcast_to(255 * ramp, pixels.shape), atol=4)


def test_broken_exif_is_not_passed_on(tmp_path):
    Image.new("RGB", (20, 10)).save(tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    write("coco", tmp_path / "out", *without_boxes(tmp_path / "a.png"))
    assert not Image.open(tmp_path / "out/images/a.png").getexif()
