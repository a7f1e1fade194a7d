import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectron2_ext.data.load import load_dataset
from detectron2_ext.utils.errors import InputError
from tests.dataset_files import coco, put, voc, xml


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "", "no header"),
        ("a.csv", "a.jpg,cat\nb.jpg,dog\n", "no header"),
        ("a.csv", "image,tags\n", "no images"),
        ("a.csv", "image,tags\na.jpg,cat,dog\n", "line 2: 3 cells"),
        ("a.csv", 'image,tags\na.jpg,"cat\nb.jpg,dog\n', "quote"),
        ("a.csv", "image,tags\na.jpg,cat\n,dog\n", "line 3: no image"),
        ("a.csv", "image,tags\na.jpg,cat\nb.jpg,Cat\n", "differ only in case"),
        ("a.csv", "image,cat,dog\na.jpg,1,0\nb.jpg,0,?\nc.jpg,0,1\n", "line 3: 'dog' is '?'"),
        ("a.csv", "image,tags\na.jpg,cat\0\n", "invisible"),
        ("a.json", "[]", "not a COCO dataset"),
        ("a.json", coco()[:-9], "not valid JSON"),
        ("a.json", coco(images=[{"id": 5}]), "'file_name'"),
        ("a.json", coco(images=[{"id": 5, "file_name": "a.jpg"}] * 2), "more than once"),
        ("a.json", coco(annotations=[{"image_id": 1, "category_id": 3}]), "image_id 1"),
        ("a.json", coco(annotations=[{"image_id": 5, "category_id": 1}]), "category_id 1"),
        ("a.json", coco(categories=[{"id": 3, "name": "x"}, {"id": 90, "name": "x"}]), "same name"),
        ("a.txt", "no such id\n", "JPEGImages"),
        ("a.xlsx", "", "not a workbook"),
        ("a.csv", 'image,tags\na.jpg,"[1, 0, 1]"\n', "lists of 0 and 1"),
        ("a.parquet", "", "not a kind of dataset"),
        ("a.jsonl", '{"image": "a.jpg"}\n{"image": \n', "line 2: not valid JSON"),
        ("a.json", '[{"image_id": 1, "bbox": [], "score": 1}]', "holds detections"),
        ("a.yaml", "lr: 0.1", "not a YOLO dataset"),
        ("a.yaml", "train: gone\nnames: [cat]", "split gone is missing"),
        ("a.xml", xml("cat"), "give the folder"),
        ("a.xml", "<annotations><track/></annotations>", "video tracks"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=f"{name}.*{re.escape(cause)}"):
        load_dataset(put(tmp_path / name, text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "no XML file for 'b'"), ("<annotation>", r"b\.xml: not valid"), (xml(""), "has no name")],
)
def test_bad_voc_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(voc(tmp_path, {"a": xml("cat"), "b": text}))


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", 'image,tags,n\na.jpg,"cat, dog",1\nb.jpg,[1],0\n'), ("a.json", coco()), ("a.xml", xml("cat"))],
)
@given(data=st.data())
def test_damage_gives_a_dataset_or_a_message(tmp_path_factory, name, text, data):
    start = data.draw(st.integers(0, len(text)))
    end = start + data.draw(st.integers(0, 6))
    patch = data.draw(st.sampled_from(["", '"', ",", "\n", "\0", "null", "[]", "{}", "-1", "1e999", "<x/>"]))
    folder = tmp_path_factory.mktemp("damaged")
    put(folder / "a.jpg")
    spec = put(folder / name, text[:start] + patch + text[end:])
    try:
        dataset = load_dataset(str(folder) if name == "a.xml" else spec)
    except InputError as error:
        assert name in str(error)
    else:
        assert all(tag < len(dataset.classes) for record in dataset.records for tag in record.tags or ())
