"""YOLO, CVAT, Label Studio and the variants of COCO."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.entries import IncompleteBoxes
from detectron2_ext.data.export import Export, LabelledImage
from detectron2_ext.data.export_images import plan_image
from detectron2_ext.data.formats.coco import write_coco
from detectron2_ext.data.formats.voc import write_voc
from detectron2_ext.data.formats.yolo import write_yolo
from detectron2_ext.data.images import inspect_images
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.export_folder import export_folder
from detectron2_ext.utils.errors import InputError
from tests.dataset_files import coco, images, offered, put, tags


def picture(path, orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new("RGB", (100, 50), (ord(path.stem[0]), 0, 0)).save(path, exif=exif)
    return str(path)


def boxes(spec):
    return [truth.boxes.round(3).tolist() for truth in load_dataset(str(spec)).truth]


@pytest.mark.parametrize(
    ("config", "folder"),
    [
        ("train: images/train\nnames:\n  0: dog\n  1: no", "images/train"),
        ("train: ../train/images\nnames: [dog, no]", "train/images"),
        ("path: ../datasets/gone\ntrain: [images]\nnames: [dog, no]", "images"),
        ("train: C:\\work\\set\\images\\train\nnames: [dog, no]", "images/train"),
        ("path: .\ntrain: train.txt\nnames: [dog, no]", "images/train"),
    ],
)
def test_yolo_yaml(tmp_path, config, folder):
    picture(tmp_path / folder / "a.jpg", orientation=6)
    images(tmp_path / folder, "b.jpg")
    put(tmp_path / "train.txt", "data/images/train/a.jpg\ndata/images/train/b.jpg\n")
    put(
        tmp_path / folder.replace("images", "labels") / "a.txt",
        "1 0.5 0.25 0.2 0.1\r\n0 0 0 0.5 0.1 0.2 1\r\n",
    )
    spec = put(tmp_path / "data.yaml", config)
    assert tags(spec) == {"a.jpg": ["dog", "no"], "b.jpg": []}
    assert boxes(spec) == boxes(tmp_path) == [[[20, 20, 30, 30], [0, 0, 25, 100]], []]


def test_yolo_splits_are_kept_apart(tmp_path):
    for number, split in enumerate(("train", "valid")):
        picture(tmp_path / split / f"images/{split}.jpg")
        put(tmp_path / split / f"labels/{split}.txt", f"{number} 0.5 0.5 1 1")
    spec = put(tmp_path / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [cat, dog]")
    assert tags(spec) == {"train.jpg": ["cat"]} and tags(f"{spec}::split=val") == {"valid.jpg": ["dog"]}
    assert tags(tmp_path / "valid") == {"images/valid.jpg": ["dog"]}
    assert [len(tags(choice)) for choice in offered(tmp_path)] == [1, 2]


def test_yolo_beside_the_images_and_its_faults(tmp_path):
    picture(tmp_path / "a.jpg")
    put(tmp_path / "a.txt", "a photo of a cat")
    assert tags(tmp_path) == {"a.jpg": None}
    put(tmp_path / "classes.txt", "cat\nbig dog\n")
    put(tmp_path / "a.txt", "1 50 25 10 10")
    assert tags(tmp_path, boxes=False) == {"a.jpg": ["big dog"]}
    with pytest.raises(InputError, match=r"a\.txt.*fractions"):
        load_dataset(str(tmp_path))
    put(tmp_path / "a.txt", "2 0.5 0.5 1 1")
    assert "names no class 2" in load_dataset(str(tmp_path)).why_unlabelled


CORNERS = st.tuples(st.integers(0, 49), st.integers(0, 24), st.integers(50, 100), st.integers(25, 50))


@pytest.mark.parametrize("writer", [write_coco, write_voc, write_yolo])
@given(st.lists(st.tuples(CORNERS, st.integers(0, 2)), min_size=1, max_size=3))
def test_what_is_written_reads_back(tmp_path_factory, writer, objects):
    folder, classes = tmp_path_factory.mktemp("export"), ("a: b", "empty", "no")
    (record,) = inspect_images([Record("a", "a.jpg", picture(folder / "a.jpg"), None)])
    corners, labels = map(np.array, zip(*objects, strict=True))
    image = LabelledImage(record, plan_image(record, False, False), corners, labels, np.ones(len(labels)))
    with export_folder(folder / "out") as output:
        main = writer(output, Export([image], classes, [1, 2, 3]))
    dataset = load_dataset(f"{folder / 'out' / main}::keep=empty")
    assert np.allclose(dataset.truth[0].boxes, corners, atol=1e-3)
    assert [dataset.classes[c] for c in dataset.truth[0].classes] == [classes[c] for c in labels]
    assert list(tags(folder)) == ["a.jpg"]


def annotated(*bboxes, **changes):
    rows = [
        {"image_id": 5, "category_id": key, "bbox": bbox} for key, bbox in zip((90, 3), bboxes, strict=False)
    ]
    return coco(annotations=rows, **changes)


@pytest.mark.parametrize("bbox", [[0, 0, 0, 0], [0, 0, 1, 1], [0, 0, 80, 70], [-1, -1, -1, -1]])
def test_coco_placeholders_give_only_tags(tmp_path, bbox):
    dataset = load_dataset(put(tmp_path / "a.json", annotated(bbox, bbox)))
    assert dataset.truth is None and dataset.records[0].tags == (0, 1)


def test_placeholders_among_real_boxes_are_not_scored(tmp_path):
    with pytest.raises(IncompleteBoxes):
        load_dataset(put(tmp_path / "a.json", annotated([0, 0, 0, 0], [1, 2, 3, 4])))


def test_coco_roots_and_empty_frames_are_no_classes(tmp_path):
    categories = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 90, "name": "cat", "supercategory": "pets"},
        {"id": 3, "name": "empty", "supercategory": "pets"},
    ]
    dataset = load_dataset(put(tmp_path / "a.json", annotated([1, 2, 3, 4], None, categories=categories)))
    assert (dataset.classes, dataset.category_ids, len(dataset.truth[0].boxes)) == (("cat",), (90,), 1)
    spaces = put(tmp_path / "b.json", annotated([1, 2, 3, 4], [5, 6, 7, 8], categories=categories))
    assert load_dataset(spaces, boxes=False).classes == ("cat", "empty")


def test_cvat(tmp_path):
    images(tmp_path / "images", "Train/a.jpg", "Train/b.jpg", "Test/a.jpg")
    spec = put(
        tmp_path / "annotations.xml",
        """<annotations><meta><project><labels><label><name>emu</name></label></labels></project></meta>
        <image name="a.jpg" subset="Train" width="100" height="50"><tag label="cat"/>
          <box label="cat" xtl="10" ytl="20" xbr="30" ybr="24" rotation="90"/>
          <polygon label="dog" points="1,2;9,3;4,8"/>
          <ellipse label="dog" cx="5" cy="5" rx="2" ry="1"/></image>
        <image name="b.jpg" subset="Train"/><image name="a.jpg" subset="Test"><tag label="dog"/></image>
        </annotations>""",
    )
    train, test, _ = offered(spec)
    assert tags(train) == {"Train/a.jpg": ["cat", "dog"], "Train/b.jpg": []} and tags(test) == {
        "Test/a.jpg": ["dog"]
    }
    assert boxes(train) == [[[18, 12, 22, 32], [1, 2, 9, 8], [3, 4, 7, 6]], []]
    assert load_dataset(test).classes == ("dog", "emu")


def test_label_studio(tmp_path):
    def task(name, *annotations):
        return {"data": {"image": f"/data/upload/1/{name}"}, "annotations": annotations}

    def choice(control, *names):
        return {"from_name": control, "type": "choices", "value": {"choices": names}}

    value = {"x": 10, "y": 20, "width": 30, "height": 40, "rotation": 0, "rectanglelabels": ["dog"]}
    box = {"from_name": "box", "type": "rectanglelabels", "value": value}
    box |= {"original_width": 100, "original_height": 50}
    latest = {"created_at": "2024-02", "result": [choice("pet", "cat", "dog"), box]}
    tasks = [
        task("a.jpg", latest, {"created_at": "2024-01", "result": [choice("pet", "emu")]}),
        task("b.jpg", {"result": []}),
        task("c.jpg", {"was_cancelled": True, "result": []}),
    ]
    images(tmp_path / "images", "a.jpg", "b.jpg", "c.jpg")
    by_choice, by_box, _ = offered(put(tmp_path / "export.json", json.dumps(tasks)))
    assert tags(by_choice) == {"a.jpg": ["cat", "dog"], "b.jpg": [], "c.jpg": None}
    assert boxes(by_box) == [[[10, 10, 40, 30]], [], []]
