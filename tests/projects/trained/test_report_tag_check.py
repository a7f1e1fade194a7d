"""The tag check and the advice on a fit's page."""

import csv
import json
import shutil

import pytest
import yaml

from cpe_wsod.report import write_page
from detectron2_ext import runs as run_files
from detectron2_ext.evaluation.tag_check import ClassFigures, SuspectTags, TagCheck, store_tag_check
from tests.projects.trained.fake_runs import Page, change, table, tagged_run, visible


def fitted_run(tmp_path, photos, suspects=(), **changes):
    """A fit from tags alone whose detector repeats them perfectly, with a tag check that says less."""
    run = tagged_run(tmp_path, photos, ["cat", "dog"], [[0.9, 0.1], [0.1, 0.9]])
    change(run / "eval/val/dataset.json", trained_on=True, overlap=2, warnings=[])
    model = {"BACKBONE": {"TIMM_NAME": "vit_small_patch14_reg4_dinov2.lvd142m", "WEIGHTS": "hub"}}
    config = {"RUN_FORMAT": 2, "DATASETS": {"TRAIN": ["a"], "TEST": ["a"]}, "WSOD": {"HEAD": "DenseDetector"}}
    (run / "config.yaml").write_text(
        yaml.safe_dump(config | {"MODEL": model | {"MASKS": {"WEIGHTS": "hub"}}})
    )
    figures = {"cat": ClassFigures(90, [[7, 3]]), "dog": ClassFigures(80, [[0, 1]])}
    check = TagCheck("", 200, 0, {"cat": 60, "dog": 20}, [], [0.5], figures, list(suspects))
    store_tag_check(run, check._replace(**changes))
    return run


def test_no_training_figure_poses_as_accuracy(cpe, photos, tmp_path):
    run = fitted_run(tmp_path, photos)
    text = visible(run)
    assert "85.0 Tag mAP Cross-validated" in text and "guessing gives about 20" in text
    assert "cat 90.0 60 140 7 3" in text and "100.0" not in text and "DenseDetector" not in text
    assert "tags alone" in text and "DINOv2-S; SAM 2.1-tiny" in text
    assert table(cpe, run)[0]["Training tag mAP (val)"] == "100.00"
    (run / "eval/tag_check.json").unlink()  # as in a run of the first release
    text = visible(run)
    assert "Accuracy is not measured" in text and "mAP" not in text and "on its training images" in text


def test_the_detectors_figures_lead_where_it_has_other_images(photos, tmp_path):
    run = fitted_run(tmp_path, photos)
    change(run / "eval/val/dataset.json", trained_on=False, overlap=0)
    text = visible(run)
    assert "100.0 Tag mAP" in text and "85.0" not in text and "other images have only tags" in text


def test_misses_and_false_alarms_are_counted_at_the_thresholds_of_predict(photos, tmp_path):
    scores = [[0.9], [0.45], [], [0.55], [0.42]]
    run = tagged_run(tmp_path, photos, ["cat", "cat", "cat", "", ""], scores)
    for threshold, row in ((0.48, "cat 3 2 0.48 2 1 1 2 2 1 2 0"), (0.44, "cat 3 2 0.44 1 1 1 2 1 2 2 1")):
        stored = {"trained_on": False, "classes": {"cat": threshold}}
        (run / "eval/thresholds.json").write_text(json.dumps(stored))
        assert row in visible(run)
    assert "--threshold 0.3 --threshold 0.4 --threshold 0.5" in visible(run)


def test_suspects_stay_text_and_outlive_their_images(photos, tmp_path):
    suspects = [
        SuspectTags("=1+1.jpg", str(tmp_path / "0.jpg"), ["@cat"], "@cat", "<script>é", 0.987),
        SuspectTags('a,"b".jpg', "/home/ann/gone.jpg", [], None, "-dog", 0.3),
    ]
    run = fitted_run(tmp_path, photos, suspects)
    page = Page(write_page(run))
    assert "Tagged @cat, looks like <script>é" in page.text and "script" not in page.tags
    assert "May need the tag -dog" in page.text and "Check the tags of 2 images" in page.text
    with open(run / "suspect_tags.csv", encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["image", "tag", "problem", "suggested tag", "score"],
            ["./=1+1.jpg", "'@cat", "wrong", "<script>é", "0.99"],
            ['a,"b".jpg', "", "missing", "'-dog", "0.30"],
        ]
    first = (run / "report.html").read_bytes()
    (tmp_path / "0.jpg").unlink()
    assert write_page(run).read_bytes() == first and b'alt="=1+1.jpg"' in first and b"/ann" not in first


def test_notes_in_the_table_of_suspects_are_never_lost(photos, tmp_path):
    run = fitted_run(tmp_path, photos)
    write_page(run)
    assert run / "suspect_tags.csv" in run_files.our_files(run)
    with open(run / "suspect_tags.csv", "a") as file:
        file.write("my note")
    write_page(run)
    with pytest.raises(ValueError, match=r"suspect_tags\.csv: in the way"):
        run_files.check_for_training(run)
    run_files.remove_tag_check(run)
    assert (run / "suspect_tags.csv").read_bytes().endswith(b"my note")


@pytest.mark.parametrize(
    ("changes", "step"),
    [
        ({"together": [["cat", "dog"]]}, "in the same images: cat and dog."),
        ({"counts": {"cat": 190, "dog": 20}}, "Nearly every image is tagged cat."),
        ({"counts": {"cat": 60, "dog": 20, "yak": 3}}, "Fewer than 10 images are tagged yak (3)."),
        ({"classes": {"cat": ClassFigures(50, [[0, 0]])}}, "In new images, cat could not be told"),
    ],
)
def test_the_next_steps_follow_from_the_run(changes, step, photos, tmp_path):
    run = fitted_run(tmp_path, photos)
    plain = visible(run)
    assert all(text in plain for text in ("cpe review RUN", "--boxes FILE", "--val OTHER_IMAGES"))
    assert Page(run / "report.html").tags.count("li") == 3
    shutil.rmtree(run)
    assert step in visible(fitted_run(tmp_path, photos, **changes)) and step not in plain
