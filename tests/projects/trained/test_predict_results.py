"""Counts, class folders, and going on without detecting again."""

import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch

from cpe_wsod import Detector, InputError, predict_images
from cpe_wsod.class_folders import ClassFolders
from cpe_wsod.tables import open_tables
from detectron2_ext.data.dataset import Record
from detectron2_ext.data.images import read_image
from detectron2_ext.engine import inference
from detectron2_ext.evaluation.detections import Detections


def table(path):
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def placed(out):
    return {p.relative_to(out / "by_class").as_posix() for p in out.glob("by_class/**/*.jpg")}


@pytest.fixture
def card(photos, tmp_path):
    (tmp_path / "card").mkdir()
    for photo, name in zip(photos, "abc", strict=False):
        shutil.copy(photo, tmp_path / f"card/{name}.jpg")
    return tmp_path / "card"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def calls(trained, tmp_path, monkeypatch):
    """The files that the model has run on, with an empty cache."""
    names, detect = [], inference.detect_one
    monkeypatch.setenv("CPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(inference, "detect_one", lambda m, s: names.append(s.file_name) or detect(m, s))
    return names


def test_one_threshold_rules_the_tables_and_folders(cpe, trained, card, out, calls):
    (card / "broken.jpg").write_bytes(b"no")
    cpe("predict", trained, card, "--output", out, "--class-folders", "link")
    rows = json.loads((out / "detections.json").read_text())
    best = sorted(max(r["score"] for r in rows if r["file_name"] == f"{name}.jpg") for name in "abc")
    threshold = (best[0] + best[1]) / 2  # leaves one image empty
    flags = ("--threshold", threshold, "--no-pictures", "--class-folders", "copy")
    cpe("predict", trained, card, "--output", out, *flags)
    assert len(calls) == 3 and not (out / "pictures").exists()

    wanted = [row for row in rows if row["score"] >= threshold]
    for listed, row in zip(table(out / "detections.csv"), wanted, strict=True):
        x, y, width, height = row["bbox"]
        assert (listed["file"], listed["class"]) == (row["file_name"], row["category_name"])
        corners = [float(listed[key]) for key in ("x1", "y1", "x2", "y2")]
        assert corners == pytest.approx([x, y, x + width, y + height], abs=0.06)
    counts = Counter((row["file_name"], row["category_name"]) for row in wanted)
    *images, broken = table(out / "counts.csv")
    assert broken["file"] == "broken.jpg" and "damaged" in broken["status"] and broken["total"] == ""
    assert [image["file"] for image in images] == ["a.jpg", "b.jpg", "c.jpg"]
    for image in images:
        for name in {row["category_name"] for row in rows}:
            scores = [
                r["score"] for r in rows if (r["file_name"], r["category_name"]) == (image["file"], name)
            ]
            assert int(image[f"count: {name}"]) == counts[image["file"], name]
            assert float(image[f"best score: {name}"]) == pytest.approx(max(scores, default=0), abs=1e-4)
    (empty,) = (image["file"] for image in images if image["total"] == "0")
    assert placed(out) == {f"{name}/{file}" for file, name in counts} | {f"nothing found/{empty}"}
    for copy in out.glob("by_class/*/*"):
        assert not copy.is_symlink() and copy.read_bytes() == (card / copy.name).read_bytes()


def test_no_photo_is_lost_from_the_class_folders(trained, card, out):
    detector, empty = Detector(trained), out / "by_class/nothing found"
    predict_images(detector, card, out, threshold=1, class_folders="copy")
    (card / "a.jpg").unlink()  # the copy is now the only one
    (empty / "b.jpg").write_bytes(b"edited")
    with pytest.raises(InputError, match=r"b\.jpg would be overwritten"):
        predict_images(detector, card, out, threshold=1, class_folders="copy")
    assert placed(out) == {"nothing found/a.jpg", "nothing found/b.jpg"}
    predict_images(detector, card / "c.jpg", out, threshold=1, class_folders="copy")
    assert predict_images(detector, empty / "c.jpg", out).images == 1 and (empty / "c.jpg").exists()


def test_class_folders_inside_the_input_are_no_inputs(trained, card):
    for _ in range(2):
        assert predict_images(trained, card, card, class_folders="copy").images == 3


def test_class_names_make_safe_folders_and_no_formulas(tmp_path):
    names = ["../up", "..", "CON", "cat", "Cat", "etc.", "nothing found", "=1+1", "猫"]
    folders = ["_.%2Fup", "_._", "_CON", "cat", "Cat_2", "etc._", "nothing found", "=1+1", "猫"]
    assert ClassFolders(names, link=False).folders == [*folders, "nothing found_2"]
    boxes = Detections(np.ones((2, 4)), np.ones(2), np.array([7, 8]))
    with open_tables(tmp_path, names) as tables:
        tables.add("@a.jpg", boxes, boxes)
    cells = [(row["file"], row["class"]) for row in table(tmp_path / "detections.csv")]
    assert cells == [("./@a.jpg", "'=1+1"), ("./@a.jpg", "猫")]


def test_an_interrupted_job_goes_on(trained, card, photos, out, calls, monkeypatch):
    detector, detect = Detector(trained), inference.detect_one

    def stop_at_the_third(model, sample):
        if len(calls) == 2:
            raise KeyboardInterrupt
        return detect(model, sample)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(inference, "detect_one", stop_at_the_third)
        predict_images(detector, card, out)
    decoded, read = [], Record.read
    monkeypatch.setattr(Record, "read", lambda record: decoded.append(record.name) or read(record))
    predict_images(detector, card, out)
    assert len(calls) == 3 and decoded == ["c.jpg"] and len(list(out.glob("pictures/*"))) == 3
    rows = json.loads((out / "detections.json").read_text())
    assert [r["score"] for r in rows if r["file_name"] == "a.jpg"] == detector(photos[0]).scores.tolist()


def test_another_image_model_or_setting_detects_again(trained, card, photos, out, calls):
    detector = Detector(trained)

    def detects():
        calls.clear()
        predict_images(detector, card / "a.jpg", out)
        return bool(calls)

    assert detects() and not detects()
    shutil.copy(photos[4], card / "a.jpg")
    assert detects()
    with torch.no_grad():
        next(detector.model.head.parameters()).add_(1)
    assert detects()
    detector.model.postprocess = type(detector.model.postprocess)(max_detections=1)
    assert detects() and not detects()
    for entry in (out.parent / "cache/detections").rglob("*.safetensors"):
        entry.write_bytes(b"cut")
    assert detects()


def test_export_takes_a_threshold_and_detects_once(cpe, trained, card, out, calls):
    cpe("predict", trained, card, "--output", out)
    scores = sorted(row["score"] for row in json.loads((out / "detections.json").read_text()))
    for count in (2, 7):
        folder = out / f"export{count}"
        cpe("export", trained, card, "--format", "coco", "--output", folder, "--threshold", scores[-count])
        assert len(json.loads((folder / "annotations.json").read_text())["annotations"]) == count
    assert len(calls) == 3


def test_the_detector_takes_a_list_or_an_iterator(trained, photos):
    detector, buffer, asked = Detector(trained), np.empty((120, 160, 3), np.uint8), []
    wanted = [detector(photo).scores.tolist() for photo in photos[:2]]
    assert [each.scores.tolist() for each in detector(photos[:2])] == wanted

    def camera():
        for photo in photos[:2] * 500:
            asked.append(photo)
            buffer[:] = read_image(photo)
            yield buffer

    predictions = detector(camera())
    assert [next(predictions).scores.tolist() for _ in range(2)] == wanted and len(asked) < 6
