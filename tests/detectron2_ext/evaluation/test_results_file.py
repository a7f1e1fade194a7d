import json
import tarfile
from dataclasses import replace

import numpy as np
import pytest

from detectron2_ext.errors import InputError
from detectron2_ext.evaluation.evaluate import evaluate
from detectron2_ext.evaluation.results_file import load_results, save_results
from detectron2_ext.evaluation.score import score

A, B = [0, 0, 10, 10], [20, 0, 30, 10]
ROW = {"image_id": "000001", "category_id": 1, "bbox": [0, 0, 10, 10], "score": 0.5}


def test_detections_come_back_bit_for_bit(tmp_path, scene, make_dataset, make_results):
    dataset, results = make_dataset(*scene[0]), make_results(*scene[1])
    save_results(tmp_path / "a.json", dataset, results)
    for ours, back in zip(
        results.detections, load_results(tmp_path / "a.json", dataset).detections, strict=True
    ):
        for field in ("boxes", "scores", "classes"):
            assert np.array_equal(getattr(ours, field), getattr(back, field))


def test_spare_boxes_and_other_classes_rescore_alike(tmp_path, make_dataset, make_results):
    dataset, path = make_dataset([("cat", A), ("dog", B), ("emu", B)]), tmp_path / "a.json"
    classes = ('<b>"猫"', "cat", "emu", "yak")
    results = make_results([(classes[0], B, 0.5), ("cat", A, 0.25), ("yak", A, 1)], classes=classes)
    results = replace(results, spare=make_results([("emu", B, 1e-9)], classes=classes).detections)
    save_results(path, dataset, results)
    rows = json.loads(path.read_text())
    assert [(r["category_name"], r["category_id"]) for r in rows] == [(classes[0], 5), ("cat", 1), ("yak", 4)]
    assert rows[0]["bbox"] == [20, 0, 10, 10] and rows[0]["file_name"] == "000000.jpg"
    scores = score(dataset, load_results(path, dataset))
    assert scores == score(dataset, results) and (scores["mAP"], scores["CorLoc"]) == (50, 100)

    save_results(path, dataset, make_results([]))
    assert list(tmp_path.iterdir()) == [path] and json.loads(path.read_text()) == []


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"image_id": 1, "category_id": 1.0},
        {"image_id": 0, "file_name": "000001.jpg"},
        {"file_name": "C:\\photos\\000001.png"},
        {"category_id": 2, "category_name": "cat"},
    ],
)
def test_other_tools_results(tmp_path, make_dataset, change):
    dataset = make_dataset([], [("cat", A), ("dog", B)])
    (tmp_path / "a.json").write_text(json.dumps([ROW | change]))
    classes = score(dataset, load_results(tmp_path / "a.json", dataset))["classes"]
    assert [own["AP"] for own in classes.values()] == [100, 0, None]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"annotations": []}, "not a list"),
        ([ROW | {"image_id": 77}], "image_id 77 is not in pets"),
        ([ROW | {"file_name": "other.jpg"}], "other.jpg"),
        ([ROW | {"category_id": 0}], "category_id 0 is not in pets"),
        ([ROW, ROW | {"score": float("nan")}], "detection 2 has a score"),
        ([ROW | {"score": None}], "score"),
        ([ROW | {"bbox": [0, 0, float("inf"), 1]}], "coordinate"),
        ([ROW | {"bbox": [5, 5, -1, 1]}], "negative"),
        ([ROW | {"bbox": [0, 0, 1]}], "width, height"),
        ([{"image_id": 1, "category_id": 1}], "no 'score'"),
        ([7], "wrong type"),
    ],
)
def test_bad_results_name_the_cause(tmp_path, make_dataset, rows, cause):
    (tmp_path / "a.json").write_text(json.dumps(rows))
    with pytest.raises(InputError, match=f"a.json: .*{cause}"):
        load_results(tmp_path / "a.json", make_dataset([], []))


def test_a_diverged_model_writes_no_file(tmp_path, make_dataset, make_results):
    with pytest.raises(FloatingPointError, match="000000"):
        save_results(tmp_path / "a.json", make_dataset([]), make_results([("cat", A, np.nan)]))
    assert not list(tmp_path.iterdir())


def test_a_split_without_annotations_gives_the_servers_archive(tmp_path, make_dataset, make_results):
    dataset = replace(make_dataset([]), source="/VOC2012/test.txt", metric="voc12", truth=None)
    (tmp_path / "scores.json").write_text("{}")
    results = make_results([("cat", [0, 4.5, 10, 20], 2**-20)], classes=("../=1+1 猫", "cat"))
    assert evaluate(dataset, results, tmp_path) == {}
    assert (tmp_path / "detections.json").exists() and not (tmp_path / "scores.json").exists()
    with tarfile.open(tmp_path / "submission.tar.gz") as archive:
        files = {member.name: archive.extractfile(member).read().decode() for member in archive}
    cats = f"000000 {2**-20} 1.000 5.500 10.000 20.000\n"
    expected = {"cat": cats, "dog": "", "emu": "", "..%2F=1+1 猫": ""}
    assert files == {
        f"results/VOC2012/Main/comp4_det_test_{name}.txt": text for name, text in expected.items()
    }
