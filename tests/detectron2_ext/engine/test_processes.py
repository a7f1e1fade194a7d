"""Several processes, on the CPU over gloo."""

import json
import re
import subprocess
import sys

import pytest
import torch

from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.engine import splits
from detectron2_ext.engine.loader import draws
from detectron2_ext.engine.mapper import Mapper
from detectron2_ext.engine.run import Mode, check_inputs
from detectron2_ext.engine.solver import build_optimizer
from detectron2_ext.utils.errors import InputError
from tests.processes import DEADLINE, probed_processes, wait_for
from tests.runs import ROOT, train, weights

STEEP = ["SOLVER.BASE_LR", "0.05", "SOLVER.WARMUP_ITERS", "0"]  # steps far larger than a weight's rounding


def two_processes(*options):
    command = [ROOT / "projects/cpe/train_net.py", "--config-file", "voc07.yaml", "--num-gpus", "2"]
    return subprocess.run(
        [sys.executable, *command, *map(str, options)], capture_output=True, text=True, timeout=DEADLINE
    )


def whole_batches(options):
    """The first weights, and the last after plain steps: one backward pass over each update's four images."""
    cfg = load_config("voc07.yaml", options, CONFIGS)
    job = check_inputs(cfg, Mode())
    model, first = job.model.train(), {name: x.clone() for name, x in job.model.state_dict().items()}
    items = splits.training_items([splits.with_proposals(*job.train[0])], model.classes)
    mapper, optimizer = Mapper(cfg, model, training=True), build_optimizer(cfg.SOLVER, model)
    optimizer = torch.optim.SGD(optimizer.param_groups)  # torch's own, with the same settings
    for group in optimizer.param_groups:
        group["lr"] *= group["factor"]
    for update in range(cfg.SOLVER.MAX_ITER):
        total = sum(0 * parameter.sum() for parameter in model.parameters())  # unused ones decay too
        for index, draw in draws(len(items), cfg.SEED, 4, range(update, update + 1), 0, 1):
            record, proposals, row = items[index]
            sample = mapper(record, proposals[row], draw)
            torch.manual_seed(draw)
            total = total + sum(model([sample]).values()) / 4
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
    return first, model.state_dict()


def test_the_hardware_changes_neither_updates_nor_metrics(probed, tmp_path, monkeypatch):
    options, shared = [*probed, *STEEP], tmp_path / "shared"
    first, expected = whole_batches(options)
    accumulated, _ = train(options)
    with monkeypatch.context() as patch:
        patch.setenv("CPE_CACHE", str(tmp_path / "cache"))  # so that the two also share the search
        result = two_processes(*options, "OUTPUT_DIR", shared)
    assert result.returncode == 0, result.stderr
    assert "2 x cpu" in result.stdout and len(list(tmp_path.glob("cache/proposals/*/*.store"))) == 4

    def change(last):
        return torch.cat([(last[name] - first[name]).flatten() for name in first])

    assert expected["head.plugins.1.rare"] < 0.99  # the seldom used weight has had a gradient
    for folder in (accumulated, shared):
        assert (change(weights(folder)) - change(expected)).norm() < 1e-4 * change(expected).norm()

    _, scores = train(options, "MODEL.WEIGHTS", shared / "model_final.pth", eval_only=True)
    assert scores["val"] == json.loads((shared / "eval/val/scores.json").read_text())
    alone = (accumulated / "eval_model_final/val/detections.json").read_text()
    assert json.loads(alone) and alone == (shared / "eval/val/detections.json").read_text()


def test_processes_share_the_gradients_that_bf16_adds_in_place(options, tmp_path):
    options = [*options, *STEEP, "MODEL.PRECISION", "bf16", "DATASETS.TEST", "()", "SOLVER.MAX_ITER", "1"]
    first = check_inputs(load_config("voc07.yaml", options, CONFIGS), Mode()).model.box_head.fcs[0].weight
    alone, _ = train(options)
    result = two_processes(*options, "OUTPUT_DIR", tmp_path / "shared")
    assert result.returncode == 0, result.stderr
    one, two = (weights(folder)["box_head.fcs.0.weight"] - first for folder in (alone, tmp_path / "shared"))
    assert (one - two).norm() < 1e-3 * one.norm()


def test_a_failed_process_ends_the_job(probed, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE", "crash 1 train 3")
    result = two_processes(*probed)
    assert result.returncode != 0 and "the probe was told to crash" in result.stderr
    wait_for(lambda: not probed_processes(tmp_path))
    assert not (tmp_path / "run/model_final.pth").exists()


def test_a_loss_that_is_not_finite_in_one_process_stops_all(probed, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE", "nan 1 train 5")
    result = two_processes(*probed, "SOLVER.CHECKPOINT_PERIOD", 1)
    assert result.returncode != 0
    assert re.search(
        r"error: .* iteration 2: loss_probe on \S+train_\d+\.jpg\. .*model_0000002", result.stderr
    )
    kept = sorted(tmp_path.glob("run/*.pth"))
    assert [path.name for path in kept] == ["model_0000001.pth", "model_0000002.pth"]
    assert all(tensor.isfinite().all() for tensor in torch.load(kept[-1])["model"].values())


def test_processes_must_share_an_update_evenly(options, monkeypatch):
    monkeypatch.setattr("detectron2_ext.engine.comm.get_world_size", lambda: 3)
    with pytest.raises(InputError, match=r"3 processes cannot share SOLVER\.IMS_PER_BATCH = 4"):
        train(options)
