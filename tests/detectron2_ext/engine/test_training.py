import json
import pickle
import random
import re
import shutil

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from detectron2_ext.utils.errors import InputError
from tests.runs import assert_identical, train, weights


@pytest.fixture
def voc(toy, tmp_path):
    """A copy of the toy folder to change, and its training split."""
    folder = shutil.copytree(toy["train"].parents[2], tmp_path / "voc")
    return folder, folder / "ImageSets/Main/train.txt"


@pytest.mark.parametrize("change", ["scrambled", "removed"])
def test_true_boxes_never_reach_training(change, options, voc, tmp_path):
    folder, split = voc
    rng = random.Random(0)
    for path in folder.glob("Annotations/train_*.xml"):
        if change == "scrambled":
            path.write_text(re.sub(r">\d+<", lambda _: f">{rng.randint(-50, 500)}<", path.read_text()))
        else:
            path.write_text(re.sub("<bndbox>.*?</bndbox>", "", path.read_text()))
    clean, _ = train(options)
    changed, _ = train(options, "DATASETS.TRAIN", split, "OUTPUT_DIR", tmp_path / "changed")
    assert_identical(clean, changed)
    other, _ = train(options, "SEED", 1, "OUTPUT_DIR", tmp_path / "other")
    assert not torch.equal(weights(clean)["head.streams.weight"], weights(other)["head.streams.weight"])


def test_the_logs_hold_losses_and_pseudo_boxes(options):
    folder, _ = train(options, "LOG_PERIOD", 1, "VIS_PERIOD", 1, "TEST.EVAL_PERIOD", 2)
    rows = [json.loads(line) for line in (folder / "metrics.json").read_text().splitlines()]
    assert [row["iteration"] for row in rows] == [0, 1, 2] and "val/mAP" in rows[1]
    assert [row["lr"] for row in rows] == pytest.approx([2e-3 / 3, 2e-3 * 2 / 3, 2e-3])
    assert {"loss_image", "loss_cpe", "loss_refine1", "loss_refine3"} <= rows[0].keys()
    tags = EventAccumulator(str(folder)).Reload().Tags()
    assert tags["images"] == ["pseudo boxes"] and "total_loss" in tags["scalars"]
    assert "loss_image" in (folder / "log.txt").read_text()


def test_images_with_none_one_and_two_proposals(options, toy, tmp_path):
    ids = toy["train"].read_text().split()
    boxes = [np.array([[5.0, 5, 60, 60], [50, 40, 150, 110]])[: i % 3] for i in range(len(ids))]
    file = tmp_path / "few.pkl"
    file.write_bytes(
        pickle.dumps({"ids": ids, "boxes": boxes, "objectness_logits": [b[:, 0] for b in boxes]})
    )
    files = ("DATASETS.PROPOSAL_FILES_TRAIN", file, "DATASETS.PROPOSAL_FILES_TEST", file)
    folder, _ = train(options, *files, "DATASETS.TEST", toy["train"])
    assert "train_0003" in (folder / "log.txt").read_text()
    detected = {row["image_id"] for row in json.loads((folder / "eval/train/detections.json").read_text())}
    assert detected == {name for i, name in enumerate(ids) if i % 3}


def test_corloc_does_not_depend_on_the_threshold(options):
    _, usual = train(options, "SOLVER.MAX_ITER", 1)
    _, strict = train(options, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 1.0, eval_only=True)
    assert strict["val"]["CorLoc"] == usual["val"]["CorLoc"] and strict["val"]["mAP"] == 0
    assert len(json.loads(open(f"{options[-1]}/eval/val/detections.spare.json").read())) > 0  # noqa: SIM115


def test_a_truncated_test_image_is_named_before_training(options, voc, tmp_path):
    folder, _ = voc
    image = folder / "JPEGImages/val_0002.jpg"
    image.write_bytes(image.read_bytes()[:900])
    with pytest.raises(InputError, match="val_0002"):
        train(options, "DATASETS.TEST", folder / "ImageSets/Main/val.txt")
    assert not (tmp_path / "run/metrics.json").exists()


def test_evaluation_refuses_weights_that_do_not_fit(options, voc, tmp_path):
    folder, _ = train(options)
    torch.save({"features.0.weight": torch.zeros(4, 3, 3, 3)}, tmp_path / "imagenet.pth")
    with pytest.raises(InputError, match=r"imagenet\.pth is not a trained detector.*lacks backbone"):
        train(options, "MODEL.WEIGHTS", tmp_path / "imagenet.pth", eval_only=True)
    for path in voc[0].glob("Annotations/*.xml"):
        path.write_text(path.read_text().replace("redcap", "bluebill"))
    with pytest.raises(InputError, match=r"another shape: head\.streams\.weight"):
        train(options, "DATASETS.TRAIN", voc[1], "MODEL.WEIGHTS", folder / "model_final.pth", eval_only=True)


def test_a_moved_run_evaluates_from_its_own_config(options, tmp_path):
    folder, scores = train(options)
    moved = folder.rename(tmp_path / "moved")
    assert train([], config=moved / "config.yaml", eval_only=True) == (moved, scores)


def test_a_checkpoint_cannot_run_code(options, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"format": 1, "model": Touch()}, tmp_path / "foreign.pth")
    with pytest.raises(InputError, match=r"foreign\.pth"):
        train(options, "MODEL.WEIGHTS", tmp_path / "foreign.pth", eval_only=True)
    assert not (tmp_path / "ran").exists()
