import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from cpe_core.contract import check_part
from cpe_core.methods.oicr import OICR
from cpe_core.models.sample import View
from cpe_core.parts import PARTS, Sizes
from detectron2_ext.config.plugins import import_plugin
from tests.processes import private_registry
from tests.runs import ROOT, train, weights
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


def documented(name):
    """The tutorial's code block that defines this class."""
    blocks = (ROOT / "docs/extending.md").read_text().split("```")
    (source,) = (block.removeprefix("python") for block in blocks if f"class {name}(" in block)
    return source


def test_the_tutorials_memory_bank_keeps_the_contract():
    with private_registry():
        exec(documented("Steady"), {"__name__": "steady"})
        check_part(PARTS["Steady"])


@pytest.fixture
def consistency():
    with private_registry():
        import_plugin(str(EXAMPLE / "consistency.py"))
        yield PARTS["Consistency"]


def test_the_consistency_loss_is_zero_only_when_the_views_agree(consistency):
    check_part(consistency)
    head, bag = consistency(Sizes(4, 6, 5), OICR(), []), replace(random_bag(), iteration=9, max_iter=10)
    boxes = View(bag.image_size, bag.image_size, flip=True).from_original(bag.boxes)
    mirrored = replace(bag, boxes=boxes, feature_map=bag.feature_map.flip(2), flipped=True)
    assert head(replace(bag, second=mirrored)).losses["consistency"] < 1e-10
    unrelated = replace(mirrored, feature_map=bag.feature_map)
    assert head(replace(bag, second=unrelated)).losses["consistency"] > 1e-3


def test_the_consistency_loss_is_printed_and_trains_the_backbone(consistency, options, tmp_path, capsys):
    config = EXAMPLE / "consistency.yaml"
    folder, scores = train(options, "WSOD.CONSISTENCY.WEIGHT", 100, config=config)
    assert re.search(r"iter: 2 .* consistency: \d", capsys.readouterr().out) and scores["val"]
    without, _ = train(options, "WSOD.CONSISTENCY.WEIGHT", 0, "OUTPUT_DIR", tmp_path / "off", config=config)
    assert not torch.equal(*(weights(run)["backbone.features.12.weight"] for run in (folder, without)))
