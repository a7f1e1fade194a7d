import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from cpe_wsod.cli import main
from detectron2_ext.data.checks import check_proposals, check_tags
from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.limits import MAX_CLASSES
from detectron2_ext.utils.errors import InputError


def dataset(tags, classes=("cat", "dog")):
    records = tuple(Record(i, f"{i}.jpg", f"/{i}.jpg", own) for i, own in enumerate(tags))
    return Dataset("pets", "/pets", "voc07", classes, tuple(range(len(classes))), records, None)


def test_sound_tags_give_no_warning():
    assert check_tags(dataset([(0,), (1,), (0, 1), ()] * 5)) == []


@pytest.mark.parametrize(
    ("tags", "classes", "finding"),
    [
        ([(0,), ()] * 10, ("cat", "dog"), "No image is tagged dog."),
        ([(0,)] * 10 + [(1,)] * 9, ("cat", "dog"), "tagged dog (9)."),
        ([(0,), (0, 1)] * 10, ("cat", "dog"), "Every image is tagged cat."),
        ([(0, 1), ()] * 10, ("cat", "dog"), "always together: cat + dog."),
        ([(0,), (1,), (2,)] * 10, ("cat", "cat dog", "dog"), "one class each: 'cat dog'"),
        ([(0,), (1,)] * 10, ("cat", "no_cat"), "a class to detect: 'no_cat'"),
        ([(0,), (1,)] * 10, ("cat", "cats"), "same name: 'cat' and 'cats'"),
        ([(0,), (1,)] * 10, ("Red foxes", "red_fox"), "same name: 'red_fox' and 'Red foxes'"),
    ],
)
def test_each_warning(tags, classes, finding):
    (warning,) = check_tags(dataset(tags, classes))
    assert finding in warning


def test_copies_with_different_tags_are_named():
    pets = dataset([(0,), (1,)] * 10)
    records = tuple(replace(r, digest="same" if r.id < 2 else r.name) for r in pets.records)
    (warning,) = check_tags(replace(pets, records=records))
    assert "0.jpg and 1.jpg" in warning


@pytest.mark.parametrize(
    ("tags", "classes", "cause"),
    [
        ([], 2, "no images"),
        ([(), ()], 2, "no image has"),
        ([None], 0, "no image has"),
        ([(0,)], MAX_CLASSES + 1, "limit"),
    ],
)
def test_what_cannot_train(tags, classes, cause):
    with pytest.raises(InputError, match=f"pets: .*{cause}"):
        check_tags(dataset(tags, tuple(map(str, range(classes)))))


def test_only_the_image_without_proposals_is_named():
    records = dataset([(0,)] * 3).records
    (warning,) = check_proposals(records, [np.zeros((count, 4)) for count in (1, 0, 2)])
    assert "1 of 3 images: 1.jpg." in warning
    assert check_proposals(records, [np.zeros((1, 4))] * 3) == []


@pytest.fixture
def folder(tmp_path):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>20</xmax><ymax>20</ymax></bndbox>"
    for shade, name in enumerate(("cat", "dog")):
        Image.new("L", (60, 40), 90 * shade).save(tmp_path / f"{name}.jpg")
        (tmp_path / f"{name}.xml").write_text(
            f"<annotation><object><name>{name}</name>{box}</object></annotation>"
        )
    boxes = [
        np.array([[0, 0, 20, 20], [30, 0, 60, 40], [0, 0, 60, 40]], np.float32),
        np.zeros((0, 4), np.float32),
    ]
    stored = {"ids": ["cat", "dog"], "boxes": boxes, "objectness_logits": [np.zeros(3), np.zeros(0)]}
    (tmp_path / "boxes.pkl").write_bytes(pickle.dumps(stored))
    return tmp_path


def test_the_command_reports_counts_and_recall(folder, capsys):
    main(["check", str(folder), "--proposals", str(folder / "boxes.pkl")])
    out = capsys.readouterr().out
    for part in ("2 images (0 with no tag), 2 classes", "(0 to 3)", "50.0% of 2 objects", "images: dog.jpg"):
        assert part in out


def test_the_command_fails_with_every_error(folder, capsys):
    (folder / "cat.jpg").write_bytes((folder / "cat.jpg").read_bytes()[:-12])
    (folder / "dog.xml").write_text((folder / "dog.xml").read_text().replace(">20<", ">?<"))
    with pytest.raises(SystemExit, match=r"(?s)dog\.xml.*cat\.jpg: truncated"):
        main(["check", str(folder)])
    assert "cat (1), dog (1)" in capsys.readouterr().out


def test_json_is_all_that_is_printed_and_counts_a_copied_picture_once(tmp_path, capsys):
    for name, shade in (("cat/a", 0), ("cat/b", 90), ("dog/a", 0), ("empty/c", 200)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (60, 40), shade).save(tmp_path / f"{name}.png")
    main(["check", str(tmp_path), "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["images"], result["classes"], result["true_boxes"]) == (3, {"cat": 2, "dog": 1}, 0)
    assert "no tag: 'empty'" in result["notes"][-1] and not result["errors"]


def test_boxes_for_only_some_objects_do_not_fail_the_check(folder, capsys):
    (folder / "dog.xml").write_text("<annotation><object><name>dog</name></object></annotation>")
    main(["check", str(folder), "--proposals", str(folder / "boxes.pkl")])
    assert "warning: " + str(folder) + ": some objects have boxes" in capsys.readouterr().out


def test_an_unknown_name_imports_neither_detectron2_nor_torch():
    code = (
        "import sys; sys.modules.update(detectron2=None, torch=None); from cpe_wsod.cli import main; main()"
    )
    result = subprocess.run([sys.executable, "-c", code, "check", "pets"], capture_output=True, text=True)
    assert result.stderr.startswith("error: pets: no such file")
