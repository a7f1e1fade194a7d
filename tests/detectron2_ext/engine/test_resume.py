"""However a run is cut short, it goes on to the same end."""

import json
import multiprocessing
import os
import random
import signal
import sys

import pytest

from cpe_wsod import CONFIGS
from detectron2_ext import runs
from detectron2_ext.config import load_config
from detectron2_ext.engine.run import Mode, run
from detectron2_ext.engine.train_loop import Stopped
from detectron2_ext.utils.errors import InputError
from tests.processes import DEADLINE
from tests.runs import assert_identical, train


def train_until_killed(options, event, count, delay):
    """Resume, and take a SIGKILL `delay` calls and returns after the `count`th call of a function `event`."""

    def watch(frame, kind, function):
        nonlocal count, delay
        if count:
            name = frame.f_code.co_name if kind == "call" else kind == "c_call" and function.__name__
            count -= name == event
        elif (delay := delay - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)
    train(options, resume=True)


def logged(folder):
    rows = map(json.loads, (folder / "metrics.json").read_text().splitlines())
    return [(row["iteration"], row["lr"]) for row in rows]


def test_ten_kills_change_nothing(probed, tmp_path):
    options = [*probed, "SOLVER.MAX_ITER", "24", "SOLVER.STEPS", "15", "SOLVER.CHECKPOINT_PERIOD", "2"]
    options += ["LOG_PERIOD", "1"]
    unbroken, scores = train(options, "OUTPUT_DIR", tmp_path / "unbroken")
    folder, rng = tmp_path / "run", random.Random(0)
    moments = [("run_step", rng.randint(2, 4), rng.randrange(20_000)) for _ in range(6)]
    moments += [("save_config", 1, rng.randrange(2000)), ("write_record", rng.randint(30, 60), 0)]
    moments += [("prune_checkpoints", 2, rng.randrange(20))]
    rng.shuffle(moments)
    context = multiprocessing.get_context("forkserver")  # imports once for all ten
    context.set_forkserver_preload(
        ["detectron2_ext.engine.run", "detectron2_ext.modeling", "torch._dynamo", "torch.utils.tensorboard"]
    )
    resumed_from = set()
    for moment in [*moments, ("to_detections", 3, rng.randrange(2000))]:
        process = context.Process(target=train_until_killed, args=(options, *moment), daemon=True)
        process.start()
        process.join(DEADLINE)
        assert process.exitcode == -signal.SIGKILL, moment
        resumed_from.update(runs.checkpoints(folder)[-1:])
        if moment[0] == "write_record":  # inside torch.save
            assert list(folder.glob(".*.partial"))
    assert len(resumed_from) >= 5
    assert train(options, resume=True) == (folder, scores)
    assert_identical(unbroken, folder)
    rows = logged(folder)  # a kill just after a save may cost a line, but none is there twice
    assert len(rows) >= 14 and rows == sorted(set(rows)) and set(rows) <= set(logged(unbroken))
    assert [path.name for path in runs.checkpoints(folder)] == ["model_0000022.pth", "model_final.pth"]
    assert not list(folder.glob(".*.partial"))


@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
def test_a_run_stopped_after_every_iteration_ends_the_same(optimizer, probed, tmp_path):
    options = [*probed, "SOLVER.MAX_ITER", "6", "SOLVER.OPTIMIZER", optimizer]
    unbroken, _ = train(options, "OUTPUT_DIR", tmp_path / "unbroken")
    cfg = load_config("voc07.yaml", options, CONFIGS)
    for done in range(1, 6):
        with pytest.raises(Stopped):
            run(cfg, Mode(resume=True), lambda: True)
        assert runs.numbered(tmp_path / "run", done).exists()
    run(cfg, Mode(resume=True), lambda: True)
    assert_identical(unbroken, tmp_path / "run")


def test_training_is_saved_before_an_evaluation_in_its_midst(probed, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE", "crash 0 test 1")
    with pytest.raises(RuntimeError, match="told to crash"):
        train(probed, "TEST.EVAL_PERIOD", 2, "WSOD.MIL.STAGES", 0)
    assert [path.name for path in runs.checkpoints(tmp_path / "run")] == ["model_0000002.pth"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs Linux's /dev/full")
def test_a_full_disk_loses_no_checkpoint(options, tmp_path, monkeypatch):
    options = [*options, "SOLVER.CHECKPOINT_PERIOD", "1", "SOLVER.CHECKPOINTS_KEPT", "1"]
    unbroken, _ = train(options, "OUTPUT_DIR", tmp_path / "unbroken")
    folder, earlier = tmp_path / "run", {}

    def open_until_full(path, mode):
        """Once there is a checkpoint, the next file is made, and the kernel refuses its bytes."""
        file = open(path, mode)  # noqa: SIM115
        earlier.update({saved: saved.read_bytes() for saved in runs.checkpoints(folder)})
        if earlier:
            with open("/dev/full", "wb") as full:
                os.dup2(full.fileno(), file.fileno())
        return file

    with monkeypatch.context() as patch:
        patch.setattr("detectron2_ext.utils.files.open", open_until_full, raising=False)
        with pytest.raises(OSError, match=r"model_0000002\.pth: .*No space left on device"):
            train(options)
    assert earlier and {path: path.read_bytes() for path in runs.checkpoints(folder)} == earlier
    assert not list(folder.glob(".*.partial"))
    train(options, resume=True)
    assert_identical(unbroken, folder)


def test_a_folder_is_reused_only_on_request(options, toy, tmp_path):
    folder, _ = train(options)
    before = (folder / "model_final.pth").read_bytes()
    with pytest.raises(InputError, match="holds a run"):
        train(options)
    with pytest.raises(InputError, match=r"SOLVER\.BASE_LR was 0\.002 and is 0\.1"):
        train(options, "SOLVER.BASE_LR", 0.1, resume=True)
    with pytest.raises(InputError, match=r"the training images.* have changed"):
        train(options, "DATASETS.TRAIN", toy["val"], resume=True)
    assert (folder / "model_final.pth").read_bytes() == before

    train(options, "SOLVER.MAX_ITER", 5, resume=True)
    assert_identical(folder, train(options, "SOLVER.MAX_ITER", 5, "OUTPUT_DIR", tmp_path / "long")[0])
    train(options, "SEED", 1, overwrite=True)
    assert_identical(folder, train(options, "SEED", 1, "OUTPUT_DIR", tmp_path / "other")[0])
    assert runs.checkpoints(folder) == [folder / "model_final.pth"]
