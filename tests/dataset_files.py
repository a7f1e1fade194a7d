"""Small dataset files for tests."""

import json
import shlex

import pytest

from detectron2_ext.data.checks import check_tags
from detectron2_ext.data.load import load_dataset
from detectron2_ext.utils.errors import InputError

BOX = "<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>40</xmax><ymax>60</ymax></bndbox>"


def put(path, text=""):
    """Images are empty files here: loading opens none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(path)


def xml(*names, box=BOX, head=""):
    return (
        f"<annotation>{head}{''.join(f'<object><name>{n}</name>{box}</object>' for n in names)}</annotation>"
    )


def voc(root, annotations, split="train"):
    for key, text in annotations.items():
        put(root / f"JPEGImages/{key}.jpg")
        if text is not None:
            put(root / f"Annotations/{key}.xml", text)
    return put(root / f"ImageSets/Main/{split}.txt", "\n".join(annotations) + "\n")


def coco(**changes):
    return json.dumps(
        {
            "images": [
                {"id": 5, "file_name": "a.jpg", "width": 80, "height": 70},
                {"id": 2, "file_name": "b.jpg"},
            ],
            "categories": [{"id": 3, "name": "dog"}, {"id": 90, "name": "cat"}, {"id": 7, "name": "emu"}],
            "annotations": [
                {"image_id": 5, "category_id": 90, "bbox": [10, 20, 30.5, 40]},
                {"image_id": 5, "category_id": 3, "bbox": [0, 0, 5, 5], "iscrowd": 1},
            ],
        }
        | changes
    )


def tags(spec, **options):
    dataset = load_dataset(str(spec), **options)
    return {r.name: None if r.tags is None else [dataset.classes[t] for t in r.tags] for r in dataset.records}


def images(root, *names):
    for name in names:
        put(root / name)


def refusal(spec):
    """The message with which training refuses a dataset."""
    with pytest.raises(InputError) as error:
        check_tags(load_dataset(str(spec)))
    return str(error.value)


def offered(spec):
    """The DATASET strings that a refusal offers, as a shell would pass them on."""
    lines = refusal(spec).partition("as the dataset:\n")[2].split("\n")
    return [shlex.split(line.strip().partition("  ")[0])[0] for line in lines]
