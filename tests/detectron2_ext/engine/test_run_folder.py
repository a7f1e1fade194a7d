"""A run replaces only its own files, and its folder makes sense whenever it is killed."""

import errno
import json
import pickle
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch

from cpe_wsod import CONFIGS
from cpe_wsod.report import write_page
from detectron2_ext import runs
from detectron2_ext.config import load_config
from detectron2_ext.data.drawn_boxes import BoxedImage, store_drawn_boxes
from detectron2_ext.engine.run import Mode, run
from detectron2_ext.engine.train_loop import Stopped
from detectron2_ext.utils.errors import InputError
from tests.runs import ROOT, assert_identical, contents, train

# As other Detectron2 projects write them
FOREIGN = {
    "config.yaml": b"MODEL: {WEIGHTS: mine.pth}\n",
    "log.txt": b"[01/04 12:00:00] detectron2 INFO: Rank of current process: 0\n",
    "metrics.json": b'{"iteration": 19, "total_loss": 1.5}\n',
    "drawn_boxes.json": b'{"images": [], "annotations": []}',
    "suspect_tags.csv": b"image,tag\n",
    "eval/tag_check.json": b"{}",
    "model_final.pth": None,
    "model_0000019.pth": None,
    "eval": b"a file",
    "eval/thresholds.json": b"{}",
    "eval/val/detections.json": b"[]",
    "eval/val/dataset.json": b'{"images": []}',
}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        torch.save({"model": {"weight": torch.ones(1)}, "iteration": 19}, path)
    else:
        path.write_bytes(content)


def stop_after_one_iteration(options, **mode):
    with pytest.raises(Stopped):
        run(load_config("voc07.yaml", options, CONFIGS), Mode(**mode), lambda: True)


@pytest.mark.parametrize("mode", [{}, {"resume": True}, {"overwrite": True}], ids=str)
@pytest.mark.parametrize("name", FOREIGN)
def test_someone_elses_file_is_never_replaced(name, mode, options, tmp_path):
    put(tmp_path / "run" / name, FOREIGN[name])
    before = contents(tmp_path / "run")
    with pytest.raises(InputError, match=f"run.{name.partition('/')[0]}.*in the way"):
        train(options, **mode)
    assert contents(tmp_path / "run") == before


def test_nor_by_a_copy_of_a_plugin(probed, tmp_path):
    put(tmp_path / "run/plugins/0/probe.py", b"mine = 1")
    with pytest.raises(InputError, match=r"probe\.py: in the way"):
        train(probed)


def test_nor_by_an_evaluation(options, tmp_path):
    weights = train(options)[0] / "model_final.pth"
    for i, name in enumerate(["log.txt", "eval/thresholds.json", "eval/val/detections.json"]):
        put(tmp_path / str(i) / name, FOREIGN[name])
        with pytest.raises(InputError, match="in the way"):
            train(options, "MODEL.WEIGHTS", weights, "OUTPUT_DIR", tmp_path / str(i), eval_only=True)
        assert contents(tmp_path / str(i)) == {name: FOREIGN[name]}


def test_what_people_keep_in_a_run_outlives_it(probed, options):
    folder, _ = train(probed, "TEST.EVAL_PERIOD", 2)
    names = [
        "eval/photos/a.jpg",
        "eval/photos/detections.json",
        "eval/val/notes.txt",
        "eval_mine/x/scores.json",
    ]
    names += ["plugins/0/mine.py", "report.html", ".draft.partial", "model_best.pth"]
    theirs = dict.fromkeys([*names, "events.out.tfevents.1.host.2.0"], b"data_time total_loss")
    for name, content in theirs.items():
        put(folder / name, content)
    train(probed, "SOLVER.MAX_ITER", 4, resume=True)
    train(options, "DATASETS.TEST", "", overwrite=True)
    now = contents(folder)
    assert theirs.items() <= now.items()
    (events,) = folder.glob("events.*.cpe")
    ours = {"config.yaml", "log.txt", "metrics.json", "model_final.pth", runs.LOCK, events.name}
    assert now.keys() - theirs.keys() == ours


def test_drawn_boxes_go_with_the_run_that_learnt_from_them(options):
    folder, _ = train(options)
    store_drawn_boxes(folder, [BoxedImage("a.jpg", "0" * 64, [[1, 2, 3, 4]], ["cat"])])
    train(options, overwrite=True)
    assert not (folder / "drawn_boxes.json").exists()


def test_the_old_run_stays_until_the_new_one_is_finished(options, tmp_path):
    folder, _ = train(options)
    write_page(folder)
    old, new = contents(folder), [*options, "SEED", "1"]
    for _ in range(2):  # the same command starts again
        stop_after_one_iteration(new, overwrite=True)
        assert old.items() <= contents(folder).items()
        assert [path.name for path in runs.checkpoints(folder / runs.REPLACEMENT)] == ["model_0000001.pth"]
    train(options, resume=True)
    assert (folder / "model_final.pth").read_bytes() == old["model_final.pth"]
    train(new, resume=True)
    assert "Starting training from iteration 1" in (folder / "log.txt").read_text()
    assert not (folder / "report.html").exists() and not (folder / runs.REPLACEMENT).exists()
    assert_identical(folder, train(new, "OUTPUT_DIR", tmp_path / "unbroken")[0])


def test_no_kill_during_the_swap_mixes_two_runs(options, probed, tmp_path, monkeypatch):
    both, _ = train(probed)
    write_page(both)
    old = contents(both)
    new = contents(train(options, "SEED", 1, "OUTPUT_DIR", both / runs.REPLACEMENT)[0])

    def killing(function):
        def step(*args, **keywords):
            if next(steps) == moment:
                raise KeyboardInterrupt
            return function(*args, **keywords)

        return step

    for moment in count():
        folder, steps = shutil.copytree(both, tmp_path / str(moment)), count()
        with monkeypatch.context() as patch:
            for name in ("unlink", "replace"):
                patch.setattr(Path, name, killing(getattr(Path, name)))
            try:
                runs.promote_replacement(folder)
                break
            except KeyboardInterrupt:
                pass
        left = {name: data for name, data in contents(folder).items() if not name.startswith(runs.READY)}
        whole = old if left.items() <= old.items() else new
        assert left.items() <= whole.items()
        assert "model_final.pth" not in left or whole.keys() - left.keys() <= {"report.html"}
        runs.check_for_training(folder)
        runs.check_for_evaluation(folder, "eval", ["val"])
        runs.finish_promotion(folder)
        assert contents(folder) == new
    assert moment > 15


def test_a_second_job_is_refused_until_the_first_is_dead(options, tmp_path):
    hold = "import sys, pathlib, detectron2_ext.runs as runs\n"
    hold += "with runs.locked(pathlib.Path(sys.argv[1])): print('torch' in sys.modules, flush=True); input()"
    command = [sys.executable, "-c", hold, tmp_path / "run"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT
    ) as first:
        assert first.stdout.readline() == "False\n"
        with pytest.raises(InputError, match="another job is writing"):
            train(options, overwrite=True)
        first.kill()
    assert (train(options)[0] / "model_final.pth").exists()


def test_a_refused_job_leaves_no_folder_that_it_made(options, tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv"):
        train(options, "DATASETS.TRAIN", "gone.csv")
    assert not (tmp_path / "run").exists()
    (tmp_path / "run").mkdir()
    with runs.locked(tmp_path / "run"):
        pass
    assert (tmp_path / "run").is_dir()


def test_a_checkpoint_can_be_evaluated_while_its_run_trains(options, tmp_path):
    stop_after_one_iteration(options)
    with runs.locked(tmp_path / "run"):
        train(options, eval_only=True)
    assert (tmp_path / "run/eval_model_0000001/val/scores.json").exists()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_still_trains(number, options, monkeypatch):
    def flock(*_):
        raise OSError(number, "no locks")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    assert "cannot be locked" in (train(options)[0] / "log.txt").read_text()


def test_a_full_disk_is_found_before_the_search(options, tmp_path, monkeypatch):
    usage = shutil.disk_usage

    def nearly_full(path):
        return usage(path)._replace(free=1000) if Path(path).name == "run" else usage(path)

    monkeypatch.setattr(shutil, "disk_usage", nearly_full)
    monkeypatch.setenv("CPE_CACHE", str(tmp_path / "cache"))
    with pytest.raises(InputError, match="the checkpoints need"):
        train(options)
    assert not list(tmp_path.rglob("*.store"))


def test_a_resume_refuses_other_proposals_and_takes_the_same_from_another_file(options, toy, tmp_path):
    def proposals(name, x):
        ids, boxes = toy["train"].read_text().split(), np.array([[x, 5.0, 60, 60], [50, 40, 150, 110]])
        rows = {"ids": ids, "boxes": [boxes] * len(ids), "objectness_logits": [np.ones(2)] * len(ids)}
        (tmp_path / name).write_bytes(pickle.dumps(rows))
        return [*options, "DATASETS.PROPOSAL_FILES_TRAIN", str(tmp_path / name)]

    stop_after_one_iteration(proposals("first.pkl", 5))
    for other in (options, proposals("first.pkl", 20)):
        with pytest.raises(InputError, match="proposals have changed"):
            train(other, resume=True)
    train(proposals("second.pkl", 5), resume=True)


def test_training_images_are_told_by_their_content(options, toy, tmp_path):
    voc = shutil.copytree(toy["train"].parents[2], tmp_path / "voc")
    splits = voc / "ImageSets/Main"
    (splits / "mixed.txt").write_text("train_0001\n" + (splits / "val.txt").read_text())
    tests = repr([str(splits / f"{name}.txt") for name in ("train", "mixed", "val")])
    folder, _ = train(options, "DATASETS.TEST", tests)
    for _ in range(2):
        about = {p.parent.name: json.loads(p.read_text()) for p in folder.glob("eval/*/dataset.json")}
        facts = {name: (each["trained_on"], each["overlap"]) for name, each in about.items()}
        assert facts == {"train": (True, 12), "mixed": (False, 1), "val": (False, 0)}
        assert "1 of its 6 images are training" in about["mixed"]["warnings"][0]
        assert not about["val"]["warnings"]
        train([], "DATASETS.TRAIN", "gone.csv", config=folder / "config.yaml", eval_only=True)
