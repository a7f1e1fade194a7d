"""Finding the images of a `--boxes` file among the training images."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from detectron2_ext.data.box_matching import read_boxed_images, with_drawn_tags
from detectron2_ext.data.images import inspect_images
from detectron2_ext.data.load import load_dataset
from detectron2_ext.utils.errors import InputError
from tests.dataset_files import put, xml

CLASSES = ("cat", "dog")


def picture(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(256, size=(4, 5, 3), dtype=np.uint8)
    Image.fromarray(blocks).resize((100, 80), Image.Resampling.BICUBIC).save(path)


@pytest.fixture
def read(tmp_path):
    """Training has a.png (cat), b.png (dog) and c.png (no tag). Validation has another a.png, and v.png."""
    for seed, name in enumerate(("train/a", "train/b", "train/c", "val/a", "val/v")):
        picture(tmp_path / f"{name}.png", seed)
    put(tmp_path / "train/tags.csv", "image,tags\na.png,cat\nb.png,dog\nc.png,\n")
    put(tmp_path / "val/tags.csv", "image,tags\na.png,cat\nv.png,dog\n")
    train, val = (
        inspect_images(load_dataset(str(tmp_path / x / "tags.csv")).records) for x in ("train", "val")
    )

    def read(path):
        return [
            (x.name, x.boxes, x.classes) for x in sorted(read_boxed_images(str(path), CLASSES, train, val))
        ]

    read.train = train
    return read


def coco(path, boxes, size=(100, 80), digests=None, name="cat", **more):
    """`boxes` has a list of x y w h for each file name."""
    images = [
        {"id": i, "file_name": file, "width": size[0], "height": size[1]}
        | ({"digest": digests[i]} if digests else {})
        for i, file in enumerate(boxes)
    ]
    annotations = [
        {"image_id": i, "category_id": 7, "bbox": box, **more}
        for i, rows in enumerate(boxes.values())
        for box in rows
    ]
    put(
        path,
        json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 7, "name": name}]}),
    )
    return path


BOX, EXPECTED = [10, 20, 30, 40], [("a.png", [[10, 20, 40, 60]], ["cat"])]


def test_coco_beside_the_photos_or_far_from_them(read, tmp_path):
    assert read(coco(tmp_path / "train/boxes.json", {"a.png": [BOX]})) == EXPECTED
    far = coco(tmp_path / "x/y/z/boxes.json", {"C:\\photos\\b.jpg": [BOX]})
    assert read(far) == [("b.png", *EXPECTED[0][1:])]


def test_yolo_and_voc_on_renamed_copies(read, tmp_path):
    for folder in ("yolo/images", "voc"):
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(tmp_path / "train/a.png", tmp_path / folder / "upload-1.png")
    put(tmp_path / "yolo/labels/upload-1.txt", "1 0.25 0.5 0.3 0.5\n")
    put(tmp_path / "yolo/data.yaml", "train: images\nnames: [dog, cat]\n")
    corners = "<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>40</xmax><ymax>60</ymax></bndbox>"
    put(tmp_path / "voc/upload-1.xml", xml("cat", box=corners))
    assert read(tmp_path / "yolo/data.yaml") == read(tmp_path / "voc") == EXPECTED


def test_boxes_on_a_resized_copy_are_scaled_back(read, tmp_path):
    (folder := tmp_path / "x/y").mkdir(parents=True)
    Image.open(tmp_path / "train/a.png").resize((200, 40)).save(folder / "a.jpg", quality=95)
    assert read(coco(folder / "boxes.json", {"a.jpg": [[20, 10, 60, 20]]}, size=(200, 40))) == EXPECTED


def test_an_image_without_a_box_is_empty_only_in_a_review(read, tmp_path):
    boxes = {"a.png": [BOX], "b.png": []}
    assert read(coco(tmp_path / "train/boxes.json", boxes)) == EXPECTED
    review = coco(tmp_path / "val/boxes.json", boxes, digests=[x.digest for x in read.train])
    assert read(review) == [*EXPECTED, ("b.png", [], [])]


@pytest.mark.parametrize(
    ("place", "boxes", "options", "message"),
    [
        ("val", {"a.png": [BOX]}, {}, "validation images.*a.png"),
        ("x/y", {"v.png": [BOX]}, {}, "validation images.*v.png"),
        ("x/y", {"a.png": [BOX]}, {}, "a training and a validation image.*a.png.*::FOLDER"),
        ("x/y", {"other.png": [BOX]}, {}, "not among the training images.*other.png"),
        ("x/y", {"a.png": [BOX]}, {"digests": ["0" * 32]}, "have changed.*a.png"),
        ("x/y", {"b.png": [BOX]}, {"size": (80, 100)}, "80 x 100.*100 x 80"),
        ("train", {"a.png": [BOX]}, {"name": "Cat"}, "'Cat'.*'cat'"),
        ("train", {"a.png": [[150, 0, 9, 9]]}, {}, "a.png has a box with no area"),
        ("train", {"a.png": []}, {}, "no boxes"),
        ("train", {"a.png": [BOX]}, {"iscrowd": 1}, "none of its images is completely boxed"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, tmp_path, place, boxes, options, message):
    with pytest.raises(InputError, match=f"boxes.json: .*{message}"):
        read(coco(tmp_path / place / "boxes.json", boxes, **options))


def test_another_picture_of_the_same_name_is_refused(read, tmp_path):
    picture(tmp_path / "x/y/b.png", 99)
    with pytest.raises(InputError, match="not among the training images"):
        read(coco(tmp_path / "x/y/boxes.json", {"b.png": [BOX]}))


def test_boxes_give_tags_only_to_an_image_that_had_none(read, tmp_path, caplog):
    records = (replace(read.train[0], tags=None), *read.train[1:])
    dataset = replace(load_dataset(str(tmp_path / "train/tags.csv")), records=records)
    file = coco(tmp_path / "train/boxes.json", {"a.png": [BOX], "b.png": [BOX]})
    tagged = with_drawn_tags(dataset, read_boxed_images(str(file), CLASSES, records, []))
    assert [record.tags for record in tagged.records] == [(0,), (1,), ()]
    assert "tags of b.png differ" in caplog.text
