import json
import re
import shlex
import shutil
import socket

import pytest

from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.data.load import load_dataset
from detectron2_ext.engine.mapper import Mapper
from detectron2_ext.engine.run import Mode, check_inputs
from detectron2_ext.utils.errors import InputError
from tests.runs import TINY, assert_identical, train
from tests.strategies import random_boxes

RETRAIN = "methods/retrain.yaml"


@pytest.fixture(scope="module")
def trained(toy, tmp_path_factory):
    data = ("DATASETS.TRAIN", toy["train"], "DATASETS.TEST", toy["train"])
    return train(TINY, *data, "OUTPUT_DIR", tmp_path_factory.mktemp("teacher"))[0]


@pytest.fixture
def teacher(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "teacher")


@pytest.fixture
def options(options, teacher):
    return [*options, "WSOD.TEACHER", str(teacher)]


def edit_detections(teacher, change):
    path = teacher / "eval/train/detections.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def test_a_retrained_run_needs_no_teacher_to_detect(options, teacher):
    folder, scores = train(options, config=RETRAIN)
    assert json.loads((folder / "metrics.json").read_text().splitlines()[0])["loss_box_reg"] > 0
    shutil.rmtree(teacher)
    assert train([], config=folder / "config.yaml", eval_only=True)[1] == scores


def test_a_run_names_no_home_folder_and_still_teaches_and_resumes(options, toy, tmp_path, monkeypatch):
    home = tmp_path.parent  # it holds the toy data too
    monkeypatch.setattr("pathlib.Path.home", lambda: home)
    monkeypatch.setenv("HOME", str(home))
    train(options, "OUTPUT_DIR", tmp_path / "of_absolute_paths", "DATASETS.TEST", "", config=RETRAIN)
    data = ("DATASETS.TRAIN", toy["train"], "DATASETS.TEST", toy["train"])
    teacher, _ = train(TINY, *data, "OUTPUT_DIR", tmp_path / "in_home")
    folder, _ = train(options, "WSOD.TEACHER", teacher, config=RETRAIN)
    for path in (path for run in (teacher, folder) for path in run.rglob("*") if path.is_file()):
        assert str(home).encode() not in path.read_bytes(), path
        assert f".{socket.gethostname()}." not in path.name
    assert "~" in (folder / "log.txt").read_text() and list(folder.glob("events.out.tfevents.*"))
    train([], "SOLVER.MAX_ITER", 4, config=folder / "config.yaml", resume=True)
    train(options, "WSOD.TEACHER", teacher, "SOLVER.MAX_ITER", 5, config=RETRAIN, resume=True)


def test_pseudo_boxes_are_the_teachers_boxes_of_each_tag_in_the_view(options, teacher):
    def only(rows):
        each = {(row["image_id"], row["category_id"]): row for row in rows}.values()
        return [row | {"bbox": [10 * row["category_id"], 20, 30, 40]} for row in each]

    edit_detections(teacher, only)
    cfg = load_config(RETRAIN, [*options, "INPUT.SIDES_TRAIN", "80", "DATASETS.TRAIN_IMAGES", "8"], CONFIGS)
    job = check_inputs(cfg, Mode())
    mapper, records = (
        Mapper(cfg, job.model, training=True, pseudo_boxes=job.pseudo_boxes),
        job.train[0][0].records,
    )
    assert len(job.pseudo_boxes) == 8 and any(len(record.tags) > 1 for record in records)
    for record in records:
        seeds = job.model.bag(mapper(record, random_boxes(3, 120, 160).numpy(), seed=1)).pseudo_boxes
        halved_and_flipped = [(c, [60 - 5 * c, 10, 75 - 5 * c, 30]) for c in record.tags]
        assert sorted(zip(seeds.classes.tolist(), seeds.boxes.tolist(), strict=True)) == halved_and_flipped


def test_true_boxes_never_reach_retraining(options, toy, teacher, tmp_path):
    voc = shutil.copytree(toy["train"].parents[2], tmp_path / "voc")
    for path in voc.glob("Annotations/*.xml"):
        path.write_text(re.sub("<bndbox>.*?</bndbox>", "", path.read_text()))
    clean, _ = train(options, "DATASETS.TEST", "", config=RETRAIN)
    split = voc / "ImageSets/Main/train.txt"
    train([], "DATASETS.TEST", split, config=teacher / "config.yaml", eval_only=True)
    data = ("DATASETS.TRAIN", split, "DATASETS.TEST", "")
    assert_identical(clean, train(options, *data, "OUTPUT_DIR", tmp_path / "other", config=RETRAIN)[0])


def test_missing_detections_give_the_command_that_makes_them(options, teacher):
    shutil.rmtree(teacher / "eval")
    train([], "DATASETS.TEST_IMAGES", 2, config=teacher / "config.yaml", eval_only=True)  # too few
    with pytest.raises(InputError, match=r"teacher .* no saved detections") as error:
        train(options, config=RETRAIN)
    command = shlex.split(str(error.value).splitlines()[-1])
    assert command[:5] == ["cpe", "train", "--config-file", str(teacher / "config.yaml"), "--eval-only"]
    train(command[5:], config=command[3], eval_only=True)
    assert len(check_inputs(load_config(RETRAIN, options, CONFIGS), Mode()).pseudo_boxes) == 12


def test_a_resume_refuses_other_pseudo_boxes(options, teacher):
    options += ["DATASETS.TEST", ""]
    train(options, "SOLVER.MAX_ITER", 1, config=RETRAIN)
    train(options, "SOLVER.MAX_ITER", 2, config=RETRAIN, resume=True)
    edit_detections(teacher, lambda rows: [row | {"bbox": [1, 2, 30, 40]} for row in rows])
    with pytest.raises(InputError, match="pseudo boxes have changed"):
        train(options, config=RETRAIN, resume=True)


def test_a_tag_without_a_box_is_named(options, toy, teacher):
    name = next(record.name for record in load_dataset(str(toy["train"])).records if record.tags)
    edit_detections(teacher, lambda rows: [row for row in rows if row["file_name"] != name])
    folder, _ = train(options, "DATASETS.TEST", "", config=RETRAIN)
    assert f"no box for a tag of {name}" in (folder / "log.txt").read_text()
    edit_detections(teacher, lambda rows: [row for row in rows if row["category_name"] != "redcap"])
    with pytest.raises(InputError, match=r"detections\.json: the teacher has no box for redcap"):
        train(options, config=RETRAIN, overwrite=True)


def test_a_teacher_that_cannot_serve_is_refused(options, teacher, tmp_path):
    for more, config, message in (
        (("WSOD.TEACHER", ""), RETRAIN, "set WSOD.TEACHER"),
        (("WSOD.TEACHER", tmp_path / "absent"), RETRAIN, "absent: not a run folder"),
        (("OUTPUT_DIR", teacher), RETRAIN, "both WSOD.TEACHER and OUTPUT_DIR"),
        ((), "voc07.yaml", "MIL head does not learn from a teacher"),
    ):
        with pytest.raises(InputError, match=message):
            train(options, *more, config=config, overwrite=True)
