"""`cpe fit --boxes` from end to end, on random weights."""

import json
import shutil

import numpy as np
import pytest

import cpe_wsod
from cpe_wsod.cli import main
from detectron2_ext.data.load import load_dataset
from detectron2_ext.engine.loader import Item
from detectron2_ext.engine.sampling import balanced
from tests.projects.mask_fits import OPTIONS, fit, pseudo_boxes
from tests.runs import assert_identical, weights
from tests.tiny_fit import TINY_FIT


@pytest.fixture
def four(toy, tmp_path):
    """A VOC split of the first four training images."""
    root = shutil.copytree(toy["train"].parents[2], tmp_path / "copy")
    (split := root / "ImageSets/Main/four.txt").write_text("".join(f"train_000{i}\n" for i in range(4)))
    return split


def test_drawn_boxes_train_and_the_run_says_so(sam_calls, toy, four, tmp_path):
    plain, run = fit(toy["train"], tmp_path / "plain"), fit(toy["train"], tmp_path / "run", four)
    assert len(sam_calls) == 12  # the second fit takes the first one's masks
    assert (weights(plain)["head.project.weight"] != weights(run)["head.project.weight"]).any()
    trained_on = [np.array(sorted(rows)) for rows in pseudo_boxes(run).values()]
    truths = [truth for truth in load_dataset(str(four)).truth if len(truth.boxes)]
    for truth in truths:
        wanted = np.array(
            sorted(np.column_stack([truth.boxes, truth.classes, [1] * len(truth.boxes)]).tolist())
        )
        assert sum(rows.shape == wanted.shape and np.allclose(rows, wanted) for rows in trained_on) == 1
    count = sum(len(truth.boxes) for truth in truths)
    assert f"{count} drawn boxes in {len(truths)} images" in (run / "log.txt").read_text()
    assert len(json.loads((run / "drawn_boxes.json").read_text())["images"]) == len(truths) > 1
    assert "drawn" in (run / "report.html").read_text() and not (plain / "drawn_boxes.json").exists()


def test_with_every_image_boxed_it_needs_no_sam(sam_calls, toy, tmp_path):
    run = fit(toy["train"], tmp_path / "run", toy["train"], **{"MODEL.MASKS.WEIGHTS": "missing.safetensors"})
    assert not sam_calls and len(pseudo_boxes(run)) == 12


@pytest.mark.usefixtures("sam_calls")
def test_a_run_goes_on_only_with_its_own_boxes(toy, four, tmp_path):
    run, plain = fit(toy["train"], tmp_path / "run", four), fit(toy["train"], tmp_path / "plain")
    for folder, boxes, message in (
        (run, None, "four.txt"),
        (run, toy["train"], "four.txt"),
        (plain, four, "without"),
    ):
        with pytest.raises(cpe_wsod.InputError, match=f"was started .*{message}"):
            fit(toy["train"], folder, boxes)
    fit(toy["train"], run, four)
    # A config that came from a boxed run does not bring its boxes.
    cpe_wsod.fit(toy["train"], tmp_path / "again", config=run / "config.yaml")
    cpe_wsod.fit(toy["train"], run, options=OPTIONS, overwrite=True)
    for folder in (tmp_path / "again", run):
        assert_identical(plain, folder)
        assert not (folder / "drawn_boxes.json").exists()


def test_boxes_on_validation_images_are_refused_before_any_work(toy, tmp_path, capsys):
    command = ["fit", toy["train"], "--val", toy["val"], "--boxes", toy["val"], "--output", tmp_path / "run"]
    with pytest.raises(SystemExit) as stop:
        main([*map(str, command), "--set", *TINY_FIT])
    assert "validation images" in f"{stop.value}{capsys.readouterr().err}" and not (tmp_path / "run").exists()


def test_a_recipe_that_cannot_use_boxes_refuses_them(toy, tmp_path):
    with pytest.raises(cpe_wsod.InputError, match="only the default recipe"):
        cpe_wsod.fit(toy["train"], tmp_path / "run", boxes=toy["train"], config="fit_no_masks.yaml")


def test_boxed_images_are_about_a_third_of_an_epoch(toy):
    items = [Item(record, None, 0) for record in load_dataset(str(toy["train"])).records]
    epoch = balanced(items, {items[0].record.path})
    assert epoch.count(items[0]) / len(epoch) == pytest.approx(0.3, abs=0.06)
