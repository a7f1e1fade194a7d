import json
from dataclasses import replace

import numpy as np
import pytest

from cpe_wsod.cli import main
from detectron2_ext.data.load import load_dataset
from detectron2_ext.evaluation.coco_ap import STATS
from detectron2_ext.evaluation.evaluate import evaluate
from detectron2_ext.evaluation.overlap import recall
from detectron2_ext.evaluation.results_file import load_results
from detectron2_ext.evaluation.score import curves, format_scores, score
from detectron2_ext.utils.boxes import iou

A, B, FAR = [0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 60, 60]


def test_iou_and_recall(make_dataset):
    small = np.array([[0, 0, 300, 300], [150, 0, 450, 300], [500, 0, 500, 0]], np.uint16)
    assert iou(small[:1], small).tolist() == [[1, 1 / 3, 0]]
    assert iou(small[2:], small[2:]).tolist() == [[0]] and iou(small[:0], small).shape == (0, 3)
    truth = make_dataset([("cat", A), ("dog", B), ("cat", FAR, True)], [("cat", A), ("cat", B)]).truth
    assert recall(truth, [np.array([A]), np.zeros((0, 4))]) == 25


def test_voc_ap_equals_detectron2s(tmp_path, scene, make_results):
    from detectron2.evaluation.pascal_voc_evaluation import voc_eval

    (tmp_path / "Annotations").mkdir()
    for i, objects in enumerate(scene[0]):
        text = "".join(
            f"<object><name>{name}</name><pose>Left</pose><truncated>0</truncated>"
            f"<difficult>{difficult:d}</difficult><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            for name, (x1, y1, x2, y2), difficult in objects
        )
        (tmp_path / f"Annotations/{i}.xml").write_text(f"<annotation>{text}</annotation>")
    split = tmp_path / "val.txt"
    split.write_text("\n".join(map(str, range(len(scene[0])))))
    dataset, results = load_dataset(str(split)), make_results(*scene[1])
    scores, drawn = score(dataset, results), curves(dataset, results)

    for name in dataset.classes:
        (tmp_path / f"{name}.txt").write_text(
            "".join(
                f"{i} {confidence} {x1 + 1} {y1 + 1} {x2} {y2}\n"
                for i, detected in enumerate(scene[1])
                for label, (x1, y1, x2, y2), confidence in detected
                if label == name
            )
        )
        for key, old_rule in (("AP_11point", True), ("AP_area", False)):
            files = f"{tmp_path}/{{}}.txt", f"{tmp_path}/Annotations/{{}}.xml", str(split)
            reached, precision, ap = voc_eval(*files, name, use_07_metric=old_rule)
            assert 0.05 < ap < 0.95
            assert scores["classes"][name][key] == pytest.approx(100 * ap, abs=1e-6)
        assert (drawn[name].recall[-1], drawn[name].precision[-1]) == pytest.approx(
            (reached[-1], precision[-1])
        )
    assert scores["mAP"] == scores["mAP_11point"] != scores["mAP_area"]
    assert score(replace(dataset, metric="voc12"), results)["mAP"] == scores["mAP_area"]


@pytest.mark.parametrize("tied", [False, True])
def test_coco_ap_equals_pycocotools_on_the_saved_file(tmp_path, scene, coco_scene, make_results, tied):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    detected = [[(name, box, 1 if tied else value) for name, box, value in entry] for entry in scene[1]]
    scores = evaluate(coco_scene, make_results(*detected), tmp_path)
    rows = json.loads((tmp_path / "detections.json").read_text())
    assert {(r["category_id"], r["category_name"]) for r in rows} == {(90, "cat"), (3, "dog"), (7, "emu")}

    truth = COCO(coco_scene.source)
    truth.dataset["info"] = {}
    for categories, ours in (([3, 7, 90], scores), ([90], scores["classes"]["cat"])):
        oracle = COCOeval(truth, truth.loadRes(rows), "bbox")
        oracle.params.catIds = categories
        oracle.evaluate()
        oracle.accumulate()
        oracle.summarize()
        figures = [-100 if value is None else value for key, value in ours.items() if key[0] == "A"]
        assert figures == pytest.approx(100 * oracle.stats[: len(figures)]) and 0 < ours["AP"] < ours["AP50"]


@pytest.mark.parametrize("seed", range(8))
def test_coco_ap_equals_pycocotools_on_crowded_scenes(tmp_path, seed):
    """Boxes on a coarse grid tie in IoU and fall on the limits of IoU and area. Scores tie too."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    rng = np.random.default_rng(seed)
    images = rng.permutation(50)[:6].tolist()

    def boxes(image, count, classes):
        for _ in range(count):
            bbox = (16 * np.r_[rng.integers(0, 3, 2), rng.choice([0, 1, 2, 2, 3, 4, 6, 6, 7, 8], 2)]).tolist()
            yield {"image_id": image, "category_id": int(rng.choice(classes)), "bbox": bbox}

    # Class 9 has no detection, and class 7 no object. The last two images lack one or the other.
    objects = [box for image in images[:-1] for box in boxes(image, rng.integers(5, 30), [5, 5, 5, 2, 9])]
    for number, box in enumerate(objects, 1):
        area = box["bbox"][2] * box["bbox"][3] * float(rng.choice([1, 1, 0.5]))
        box.update(id=number, area=area, iscrowd=int(rng.random() < 0.1))
    counts = zip(images, (300, 40, 20, 5, 0, 9), strict=True)
    rows = [box for image, count in counts for box in boxes(image, count, [5, 5, 5, 2, 7])]
    rows = [rows[i] | {"score": int(rng.integers(-2, 12)) / 10} for i in rng.permutation(len(rows))]
    data = {
        "info": {},
        "images": [{"id": image, "file_name": f"{image}.jpg"} for image in images],
        "categories": [{"id": key, "name": f"c{key}"} for key in (2, 5, 7, 9)],
        "annotations": objects,
    }
    (tmp_path / "coco.json").write_text(json.dumps(data))
    (tmp_path / "a.json").write_text(json.dumps(rows))
    dataset = load_dataset(str(tmp_path / "coco.json"))
    scores = score(dataset, load_results(tmp_path / "a.json", dataset))

    truth = COCO(dataset.source)
    oracle = COCOeval(truth, truth.loadRes(rows), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    expected = [None if value < 0 else 100 * value for value in oracle.stats]
    assert [scores[key] for key in STATS] == pytest.approx(expected, abs=1e-9)
    assert 0 < scores["AR1"] < scores["AR10"] < scores["AR100"]
    for index, name in enumerate(dataset.classes):
        precision = 100 * oracle.eval["precision"][:, :, index, 0, -1]
        expected = [None if x.min() < 0 else x.mean() for x in (precision, precision[0], precision[5])]
        assert [scores["classes"][name][key] for key in STATS[:3]] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("metric", "key"), [("voc07", "mAP"), ("coco", "AP")])
def test_what_is_not_applicable(make_dataset, make_results, metric, key):
    dataset = replace(make_dataset([("cat", A), ("dog", B)]), metric=metric)
    detected = [("cat", A, 0.5), ("emu", B, 0.9), ("yak", B, 0.9)]
    scores = score(dataset, make_results(detected, classes=("yak", "emu", "cat")))
    assert scores[key] == pytest.approx(100) and scores["CorLoc"] == 100
    assert [name for name, entry in scores["classes"].items() if entry["AP"] is None] == ["dog", "emu", "yak"]
    assert format_scores(scores).splitlines()[2].split()[:2] == ["dog", "n/a"]
    assert score(dataset, make_results(detected[:2]))[key] == pytest.approx(50)
    assert score(dataset, make_results([]))[key] == 0
    assert score(dataset, make_results(detected[2:], classes=("yak",)))[key] is None


def test_an_iou_of_exactly_a_half_misses(make_dataset, make_results):
    scores = score(make_dataset([("cat", A)]), make_results([("cat", [0, 0, 10, 20], 1)]))
    assert scores["mAP"] == scores["CorLoc"] == 0


def test_corloc_takes_the_best_box_whatever_the_threshold(make_dataset, make_results):
    dataset = make_dataset([("cat", A)], [("cat", A)], [])
    rest = [("cat", A, 0.3), ("cat", FAR, 0.4)], [("cat", A, 0.99)]
    assert score(dataset, make_results([("cat", A, 1e-9)], *rest))["CorLoc"] == 50
    cut = make_results([], *rest)
    spared = replace(cut, spare=make_results([("cat", A, 1e-9)], [], []).detections)
    assert (score(dataset, cut)["CorLoc"], score(dataset, spared)["CorLoc"]) == (0, 50)
    assert score(dataset, spared)["mAP"] == score(dataset, cut)["mAP"]


def test_difficult_objects_count_for_corloc_and_not_for_ap(make_dataset, make_results):
    dataset = make_dataset([("cat", A), ("cat", B, True)], [("cat", B, True)])
    scores = score(dataset, make_results([("cat", B, 0.9), ("cat", A, 0.8)], [("cat", FAR, 0.1)]))
    assert (scores["mAP"], scores["CorLoc"]) == (100, 50)


def test_the_command(tmp_path, scene, coco_scene, make_results, capsys):
    scores = evaluate(coco_scene, make_results(*scene[1]), tmp_path)
    command = ["score", coco_scene.source, str(tmp_path / "detections.json")]
    main([*command, "--json"])
    assert json.loads(capsys.readouterr().out) == scores == json.loads((tmp_path / "scores.json").read_text())
    main([*command, "--errors"])
    out = capsys.readouterr().out
    assert f"AP50 {scores['AP50']:.1f}" in out and "duplicate" in out
