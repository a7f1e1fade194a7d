import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from cpe_wsod.detector import Detector
from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.export_images import ExportedImage, plan_image
from detectron2_ext.data.holdout import hold_out
from detectron2_ext.data.images import inspect_images, read_image
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.export_folder import export_folder
from detectron2_ext.evaluation.writers import WRITERS
from detectron2_ext.utils.errors import InputError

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


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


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


@pytest.mark.parametrize("seed", range(30))
def test_the_split_keeps_classes_in_training_and_copies_together(seed):
    rng = np.random.default_rng(seed)
    digests = [str(n) for n in rng.integers(0, 40, rng.integers(1, 60))]
    labels = [rng.geometric(0.3, rng.integers(0, 4)).tolist() for _ in digests]
    in_val = hold_out(digests, labels)
    assert len(set(zip(digests, in_val, strict=True))) == len(set(digests))
    trained_on = {c for classes, val in zip(labels, in_val, strict=True) if not val for c in classes}
    assert trained_on == {c for classes in labels for c in classes} and not all(in_val)
    assert hold_out(digests[::-1], labels[::-1]) == in_val[::-1]


def test_the_split_takes_a_fifth_of_each_class():
    labels = [[0]] * 100 + [[1]] * 5 + [[2]] + [[]] * 4
    in_val = hold_out([f"{n:03}" for n in range(110)], labels)
    assert Counter(tuple(c) for c, val in zip(labels, in_val, strict=True) if val) == {(0,): 21, (1,): 1}


@pytest.mark.parametrize(("classes", "val"), [([0], "train"), ([0, 1], "train"), ([0, 0], "val")])
def test_a_tiny_yolo_export_has_images_in_both_subsets(classes, val, awkward, tmp_path, caplog):
    dataset, results = awkward
    boxes = [replace(results.detections[1][:1], classes=np.array([c])) for c in classes]
    main = write("yolo", tmp_path / "out", dataset.first(len(classes)), replace(results, detections=boxes))
    data = yaml.safe_load(main.read_text("utf-8"))
    assert (data["train"], data["val"]) == ("images/train", f"images/{val}")
    assert all(files_in(main.parent / data[subset]) for subset in ("train", "val"))
    assert ("No picture can be spared" in caplog.text) == (val == "train")


@pytest.mark.parametrize("kind", WRITERS)
def test_a_jpeg_that_ultralytics_would_rewrite_is_not_linked(kind, photos, tmp_path):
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


@pytest.fixture
def export(cpe, trained, photos, tmp_path):
    """Exports two photos to tmp_path/out."""
    (tmp_path / "in").mkdir()
    for photo in photos[:2]:
        shutil.copy(photo, tmp_path / "in")
    return lambda *options, run=trained: cpe(
        "export", run, tmp_path / "in", "--format", "coco", "--output", tmp_path / "out", *options
    )


def test_images_are_copied_where_links_cannot_be_made(export, photos, tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    export("--link")
    assert (tmp_path / "out/images" / photos[0].name).read_bytes() == photos[0].read_bytes()
    assert "Links cannot be made" in caplog.text


def test_files_that_are_left_out_are_named(export, tmp_path, caplog):
    (tmp_path / "in/phone.nef").write_bytes(b"")
    export()
    assert "phone.nef" in caplog.text


def test_plug_in_code_runs_only_when_trusted(export, run, tmp_path):
    (run / "export_plugin.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(config | {"IMPORTS": ["export_plugin.py"]}))
    with pytest.raises(SystemExit, match=r"export_plugin\.py"):
        export(run=run)
    assert not (tmp_path / "ran").exists()
    export("--trust-code", "--device", "cpu", run=run)
    assert (tmp_path / "ran").exists()


def test_the_device_reaches_the_model(export):
    with pytest.raises(SystemExit, match="cuda:99"):
        export("--device", "cuda:99")


def test_a_full_disk_is_found_before_the_proposals(export, tmp_path, monkeypatch):
    size = sum(path.stat().st_size for path in (tmp_path / "in").iterdir())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size - 1))
    monkeypatch.setattr(Detector, "split", lambda *_: pytest.fail("the slow steps began"))
    with pytest.raises(SystemExit, match="needs about"):
        export()
    assert not (tmp_path / "out").exists()


def test_a_failed_export_leaves_nothing_in_the_way(export, tmp_path, monkeypatch):
    def fail(_, target):
        target.write_bytes(b"half")
        raise OSError("No space left on device")

    (tmp_path / "out").mkdir()
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space"):
        patch.setattr(ExportedImage, "write", fail)
        export()
    assert not os.listdir(tmp_path / "out")
    export()
    assert sorted(os.listdir(tmp_path / "out")) == [
        "annotations",
        "annotations.json",
        "images",
        "sources.json",
    ]


def write_one_file(output):
    with export_folder(output) as folder:
        folder.write_text("new.txt", "new")


@pytest.fixture
def killed(tmp_path):
    """The output of an export whose process ended with no chance to clean up."""
    script = (
        "import os, pathlib, sys\n"
        "from detectron2_ext.evaluation.export_folder import export_folder\n"
        "with export_folder(pathlib.Path(sys.argv[1])) as folder:\n"
        "    folder.write_text('images/old.jpg', 'half')\n"
        "    os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"]).returncode == 9
    return tmp_path / "out"


def test_a_killed_export_can_be_run_again_and_spares_other_files(killed):
    [old] = killed.rglob("old.jpg")
    for mine in (old.with_name("mine.jpg"), killed / "notes.txt"):
        mine.write_text("mine")
        with pytest.raises(InputError, match=mine.name):
            write_one_file(killed)
        assert mine.read_text() == "mine"
        mine.unlink()
    (killed / ".DS_Store").touch()
    write_one_file(killed)
    assert sorted(os.listdir(killed)) == [".DS_Store", "new.txt"]


def test_a_file_that_appears_during_an_export_is_not_replaced(tmp_path):
    with pytest.raises(InputError, match=r"now holds data\.yaml"), export_folder(tmp_path) as folder:
        folder.write_text("data.yaml", "ours")
        (tmp_path / "data.yaml").write_text("mine")
    (tmp_path / "data.yaml").rename(tmp_path / "mine.yaml")
    with pytest.raises(InputError, match="is now complete"):
        write_one_file(tmp_path)
    assert {name: (tmp_path / name).read_text() for name in files_in(tmp_path)} == {
        "data.yaml": "ours",
        "mine.yaml": "mine",
    }


def test_two_exports_do_not_share_a_folder(tmp_path):
    with export_folder(tmp_path) as folder:
        folder.write_text("first.txt", "")
        with pytest.raises(InputError, match="another cpe export"):
            write_one_file(tmp_path)
    assert os.listdir(tmp_path) == ["first.txt"]
