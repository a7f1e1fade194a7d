import runpy
import shutil
import subprocess
import sys
from dataclasses import replace

import torch

from cpe_core.contract import check_part
from tests.runs import ROOT
from tests.strategies import random_bag

EXAMPLE = ROOT / "projects/example"


def test_the_example_keeps_the_contract_and_takes_the_largest_good_box(monkeypatch):
    monkeypatch.setattr("cpe_core.parts.PARTS", {})
    largest = runpy.run_path(str(EXAMPLE / "largest.py"))["Largest"]
    check_part(largest, share=0.7)
    bag = replace(random_bag(3, (0,)), boxes=torch.tensor([[0.0, 0, side, side] for side in (10, 20, 30)]))
    assert largest().select(bag, torch.tensor([[1.0], [0.9], [0.5]])).boxes.tolist() == [[0, 0, 20, 20]]


def test_the_tutorial_shows_the_example_as_it_is():
    tutorial = (ROOT / "docs/extending.md").read_text()
    for name in ("largest.py", "largest.yaml"):
        text = (EXAMPLE / name).read_text()
        assert text in tutorial and len(text.splitlines()) < 40


def test_the_example_trains_from_outside_the_repository(options, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "mine")
    command = [sys.executable, ROOT / "projects/cpe/train_net.py", "--config-file", "mine/largest.yaml"]
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    run = tmp_path / "run"
    assert "MINER: Largest" in (run / "config.yaml").read_text()
    assert (run / "plugins/0/largest.py").read_text() == (EXAMPLE / "largest.py").read_text()
    assert (run / "eval/val/scores.json").exists()
