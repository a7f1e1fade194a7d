import json
import tarfile
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detectron2_ext.evaluation import json_list
from detectron2_ext.evaluation.evaluate import evaluate
from detectron2_ext.evaluation.results_file import load_results, save_results
from detectron2_ext.evaluation.score import score
from detectron2_ext.utils.errors import InputError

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
    assert [entry["AP"] for entry in classes.values()] == [100, 0, None]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"annotations": []}, "not a list"),
        ([ROW | {"image_id": 77}], "image_id 77 is not in pets"),
        ([ROW | {"file_name": "other.jpg"}], "other.jpg"),
        ([ROW | {"category_id": 0}], "category_id 0 is not in pets.*count from 0"),
        ([ROW, ROW | {"score": float("nan")}], "detection 2 has a score"),
        ([ROW] * 1200 + [ROW | {"bbox": [0, 0, 1, -1]}], "detection 1201 has a negative"),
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


VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text('a},{[]" \\猫\udcff'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a}"), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(VALUES, max_size=4),
    st.sampled_from([None, 0, 3]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(1, 20),
    st.data(),
)
def test_a_list_reads_as_json_does_wherever_blocks_end(
    tmp_path_factory, items, indent, encoding, block, data
):
    text = f" {json.dumps(items, indent=indent, ensure_ascii=False)}\n".replace("\n", "\r\n")
    cut = data.draw(st.integers(2, len(text)))
    path = tmp_path_factory.getbasetemp() / "list.json"
    for variant in (text, text[:cut], text[: cut - 1] + text[cut:], text[:cut] + "," + text[cut:], text * 2):
        path.write_bytes(variant.encode(encoding, "surrogatepass"))
        with patch.object(json_list, "BLOCK", block):
            try:
                expected = json.loads(variant)
            except ValueError:
                expected = None
            if isinstance(expected, list):
                assert list(json_list.read_list(path, "items")) == expected
            else:
                with pytest.raises(InputError, match=r"list\.json: not"):
                    list(json_list.read_list(path, "items"))


def test_rows_in_any_order_reach_their_images(tmp_path, make_dataset):
    rows = [
        ROW | {"image_id": i % 3, "score": i, "bbox": [i, 0, 1, 1], "category_id": i % 2 + 1}
        for i in range(1300)
    ]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=2))
    for image, detections in enumerate(
        load_results(tmp_path / "a.json", make_dataset([], [], [])).detections
    ):
        numbers = np.arange(image, 1300, 3)
        assert detections.scores.tolist() == (detections.boxes[:, 2] - 1).tolist() == numbers.tolist()
        assert detections.classes.tolist() == (numbers % 2).tolist()


def load_numbered(tmp_path, make_dataset, dataset_ids, written_ids, **keys):
    """Perfect boxes of cats, dogs and emus, with these ids. A class whose id is None has no detection."""
    dataset = replace(
        make_dataset(*[[(name, A)] for name in ("cat", "dog", "emu")] * 3), category_ids=dataset_ids
    )
    rows = [
        ROW | {"image_id": i, "category_id": key} | keys
        for i, key in enumerate(written_ids * 3)
        if key is not None
    ]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    return score(dataset, load_results(tmp_path / "a.json", dataset))


@pytest.mark.parametrize(
    ("dataset_ids", "written_ids", "cause"),
    [
        ((1, 2, 3), (0, 1, 2), "count from 0"),
        ((1, 2, 3), (None, 1, 2), "count the classes from 0.*category_id 1 \\(cat\\) lie on dog"),
        ((0, 1, 2), (1, 2, 3), "count from 1"),
        ((0, 1, 2), (1, 2, None), "count the classes from 1"),
        ((0, 1, 2), (None, 0, 1), "are 1 too low"),  # as where id 0 is an unused parent category
        ((1, 3, 4), (1, None, 3), "count the classes from 1"),  # as COCO's 80 classes with ids to 90
        ((2, 0, 1), (0, 1, 2), "from 0 in the order of the names"),
        ((11, 12, 13), (12, 13, None), "are 1 too high"),
    ],
)
def test_shifted_classes_are_refused(tmp_path, make_dataset, dataset_ids, written_ids, cause):
    with pytest.raises(InputError, match=f"a.json: .*{cause}"):
        load_numbered(tmp_path, make_dataset, dataset_ids, written_ids)


@pytest.mark.parametrize(
    ("dataset_ids", "written_ids", "keys", "corloc"),
    [
        ((0, 1, 2), (0, 1, 2), {}, [100, 100, 100]),
        ((0, 1, 2), (None, 1, 2), {}, [0, 100, 100]),
        ((1, 2, 3), (1, 1, 1), {}, [100, 0, 0]),  # a model that calls everything a cat
        ((1, 2, 3), (3, 1, 2), {}, [0, 0, 0]),  # always wrong, but by no other numbering
        ((1, 2, 3), (None, 1, None), {"category_name": "cat"}, [0, 0, 0]),
    ],
)
def test_ids_from_0_and_poor_models_are_scored(
    tmp_path, make_dataset, dataset_ids, written_ids, keys, corloc
):
    scores = load_numbered(tmp_path, make_dataset, dataset_ids, written_ids, **keys)
    assert [figures["CorLoc"] for figures in scores["classes"].values()] == corloc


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
