import json
import subprocess
import sys
from pathlib import Path

import pytest

from detectron2_ext.data.load import find_dataset, load_dataset
from detectron2_ext.utils.errors import InputError
from tests.dataset_files import BOX, coco, put, tags, voc, xml


def test_every_format_gives_the_same_records(tmp_path):
    expected = {"cat/a.jpg": ["cat"], "cat/b.png": ["cat"], "hot dog/c.jpg": ["hot dog"]}
    folder = tmp_path / "JPEGImages"
    for name, (tag,) in expected.items():
        put(folder / name)
        put(tmp_path / "Annotations" / Path(name).with_suffix(".xml"), xml(tag))
    listed = {
        "images": [{"id": i, "file_name": name} for i, name in enumerate(expected)],
        "categories": [{"id": 9, "name": "hot dog"}, {"id": 10, "name": "cat"}],
        "annotations": [{"image_id": i, "category_id": key} for i, key in enumerate((10, 10, 9))],
    }
    for spec in (
        str(folder),
        str(tmp_path),
        put(tmp_path / "all.txt", "cat/a\ncat/b\nhot dog/c\n"),
        put(tmp_path / "coco.json", json.dumps(listed)),
        put(tmp_path / "tags.csv", "image,tags\n" + "".join(f"{n},{t}\n" for n, (t,) in expected.items())),
    ):
        dataset = load_dataset(spec, boxes=False)
        assert dataset.classes == ("cat", "hot dog") and dataset.truth is None
        assert [(r.path, r.tags) for r in dataset.records] == [
            (str(folder / name), expected_tags)
            for name, expected_tags in zip(expected, [(0,), (0,), (1,)], strict=True)
        ]


def test_voc_keeps_decimals_skips_parts_and_tags_no_difficult_object(tmp_path):
    text = (
        f"<annotation><object><name> person </name><part><name>hand</name>{BOX}</part>"
        f"{BOX.replace('11', '20.7')}</object>"
        f"<object><name>dog</name><difficult>1</difficult>{BOX}</object></annotation>"
    )
    dataset = load_dataset(voc(tmp_path, {"a": text, "b": xml()}))
    assert dataset.classes == ("dog", "person") and dataset.category_ids == (1, 2)
    assert [record.tags for record in dataset.records] == [(1,), ()]
    assert dataset.truth[0].boxes.tolist() == [[19.7, 20, 40, 60], [10, 20, 40, 60]]
    assert dataset.truth[0].difficult.tolist() == [False, True]
    assert dataset.truth[1].boxes.shape == (0, 4)


@pytest.mark.parametrize(
    "box", ["", BOX.replace("11", "99"), BOX.replace("11", "oops"), BOX.replace("40", "nan")]
)
def test_boxes_cannot_change_or_stop_training(tmp_path, box):
    size = "<size><width>9</width><height>9</height></size>"
    clean = load_dataset(voc(tmp_path, {"a": xml("cat")}), boxes=False)
    spec = voc(tmp_path, {"a": xml("cat", box=box, head=size)})
    assert load_dataset(spec, boxes=False) == clean
    if box:
        with pytest.raises(InputError, match=r"a\.xml"):
            load_dataset(spec)
    else:
        assert load_dataset(spec) == clean


@pytest.mark.parametrize("bbox", [None, [], "junk", [1, 2, -3, 4], [1, 2, 3]])
def test_coco_boxes_cannot_stop_training(tmp_path, bbox):
    spec = put(tmp_path / "a.json", coco(annotations=[{"image_id": 5, "category_id": 90, "bbox": bbox}]))
    assert tags(spec, boxes=False) == {"a.jpg": ["cat"], "b.jpg": []}
    if bbox:
        with pytest.raises(InputError, match=r"a\.json.*bbox.*image 5"):
            load_dataset(spec)
    else:
        assert load_dataset(spec).truth is None


def test_some_objects_without_boxes_cannot_be_scored(tmp_path):
    with pytest.raises(InputError, match=r"b\.jpg do not"):
        load_dataset(voc(tmp_path, {"a": xml("cat"), "b": xml("cat", box="")}))


def test_a_changed_annotation_is_used(tmp_path):
    assert tags(voc(tmp_path, {"a": xml("cat")})) == {"a.jpg": ["cat"]}
    assert tags(voc(tmp_path, {"a": xml("dog")})) == {"a.jpg": ["dog"]}


def test_splits_of_one_folder_share_their_classes(tmp_path):
    small = voc(tmp_path / "mine", {"a": xml("zebra")}, "val")
    voc(tmp_path / "mine", {"b": xml("ant"), "c": "<broken"})
    assert load_dataset(small).classes == ("ant", "zebra")
    assert len(load_dataset(voc(tmp_path / "VOC2007", {"a": xml("cat")})).classes) == 20


def test_built_in_names_and_their_frozen_forms(tmp_path, monkeypatch):
    voc(tmp_path / "datasets/VOC2007", {"000012": xml("cat")})
    voc(tmp_path / "datasets/VOC2012", {"2008_000001": None, "2008_000002": xml("person")}, "test")
    put(tmp_path / "datasets/coco/annotations/instances_minival2014.json", coco())
    put(tmp_path / "datasets/coco/val2014/a.jpg")
    put(tmp_path / "lists/few.txt", "000012 -1\r\n\r\n")
    monkeypatch.delenv("DETECTRON2_DATASETS", raising=False)
    monkeypatch.chdir(tmp_path)
    specs = ("voc_2007_train", "voc_2012_test", "coco_2014_minival", "lists/few.txt")
    train, test, minival, few = datasets = [load_dataset(spec) for spec in specs]
    assert [dataset.metric for dataset in datasets] == ["voc07", "voc12", "coco", "voc07"]
    assert test.truth is None and [r.tags for r in test.records] == [None, None] and len(test.classes) == 20
    assert minival.records[0].path == str(tmp_path / "datasets/coco/val2014/a.jpg")
    assert few.records == train.records

    frozen = [find_dataset(spec) for spec in specs]
    monkeypatch.chdir(tmp_path / "lists")
    monkeypatch.setenv("DETECTRON2_DATASETS", "nowhere")
    for dataset, again in zip(datasets, map(load_dataset, frozen), strict=True):
        assert (again.records, again.classes, again.metric) == (
            dataset.records,
            dataset.classes,
            dataset.metric,
        )
    with pytest.raises(InputError, match=r"nowhere.*DETECTRON2_DATASETS"):
        load_dataset("voc_2007_train")


def test_coco_keeps_its_ids_and_tags_no_crowd(tmp_path):
    dataset = load_dataset(put(tmp_path / "a.json", b"\xef\xbb\xbf" + coco().encode()))
    assert dataset.classes == ("cat", "dog", "emu") and dataset.category_ids == (90, 3, 7)
    assert [(r.id, r.tags, r.width) for r in dataset.records] == [(5, (0,), 80), (2, (), 0)]
    assert dataset.truth[0].boxes.tolist() == [[10, 20, 40.5, 60], [0, 0, 5, 5]]
    assert dataset.truth[0].difficult.tolist() == [False, True]
    assert tags(put(tmp_path / "b.json", coco(annotations=[]))) == {"a.jpg": None, "b.jpg": None}


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("train/_annotations.coco.json", "train"),
        ("annotations/instances_val2017.json", "images/val2017"),
        ("annotations/instances_default.json", "images"),
        ("labels.json", "data"),
        ("labels.json", "holiday"),
    ],
)
def test_image_folders_are_found(tmp_path, file, folder):
    image = put(tmp_path / folder / "a.jpg")
    assert load_dataset(put(tmp_path / file, coco())).records[0].path == image


def test_an_image_folder_is_never_guessed_among_several(tmp_path):
    spec = put(tmp_path / "labels.json", coco())
    put(tmp_path / "day/a.jpg")
    night = put(tmp_path / "night/a.jpg")
    with pytest.raises(InputError, match="::FOLDER"):
        load_dataset(spec)
    assert load_dataset(f"{spec}::{tmp_path}/night").records[0].path == night


def test_folders(tmp_path):
    for name in (
        "cat/a.jpg",
        "cat/a.JPG",
        "cat/old/b.png",
        "cat/._a.jpg",
        "cat/notes.txt",
        "background/c.jpg",
    ):
        put(tmp_path / "train" / name)
    (tmp_path / "train/cat/old/loop").symlink_to(tmp_path / "train")
    records = load_dataset(str(tmp_path / "train")).records
    assert [(r.id, r.tags) for r in records] == [
        ("background/c", ()),
        ("cat/a.JPG", (0,)),
        ("cat/a.jpg", (0,)),
        ("cat/old/b", (0,)),
    ]
    assert set(tags(tmp_path).values()) == {None}
    assert tags(tmp_path / "train/background") == tags(tmp_path / "train/background/c.jpg") == {"c.jpg": None}


def test_xml_beside_images(tmp_path):
    for name in ("a.jpg", "a.JPG", "b.jpg"):
        put(tmp_path / name)
    put(tmp_path / "a.xml", xml("cat", head="<filename>a.jpg</filename>"))
    assert tags(tmp_path) == {"a.JPG": [], "a.jpg": ["cat"], "b.jpg": []}
    put(tmp_path / "a.xml", xml("cat"))
    with pytest.raises(InputError, match="could describe"):
        load_dataset(str(tmp_path))


def test_a_registered_name(tmp_path):
    from detectron2.data import DatasetCatalog
    from detectron2.data.datasets import register_coco_instances

    data = json.loads(coco())
    data["images"][1] |= {"width": 9, "height": 9}
    data["annotations"] = [item | {"id": i} for i, item in enumerate(data["annotations"], 1)]
    register_coco_instances("my_pets", {}, put(tmp_path / "a.json", json.dumps(data)), str(tmp_path))
    try:
        dataset = load_dataset(find_dataset("my_pets"))
    finally:
        DatasetCatalog.remove("my_pets")
    assert dataset.metric == "coco" and dataset.category_ids == (90, 3, 7)
    assert [(r.id, r.name, r.tags) for r in dataset.records] == [(2, "b.jpg", ()), (5, "a.jpg", (0,))]
    assert dataset.truth[1].boxes.tolist() == [[10, 20, 40.5, 60], [0, 0, 5, 5]]
    with pytest.raises(InputError, match="my_pets: no such file, folder or registered dataset"):
        load_dataset("my_pets")


def test_reading_and_scoring_import_no_torch():
    modules = ["data.load", "data.images", "data.checks", "evaluation.evaluate", "evaluation.breakdown"]
    code = "".join(f"import detectron2_ext.{name};" for name in modules) + "import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in loaded and not {"torch", "detectron2"} & set(loaded)
