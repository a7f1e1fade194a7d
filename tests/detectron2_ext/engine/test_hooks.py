"""A second view, state that lasts between iterations, and the weights' average, in real runs."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from cpe_core.contract import check_part
from cpe_core.methods.mil import MIL
from cpe_core.methods.oicr import OICR
from cpe_core.parts import PARTS, Head, Output, ScorePlugin, Sizes, register
from cpe_wsod import CONFIGS, fit
from detectron2_ext import runs
from detectron2_ext.config import load_config
from detectron2_ext.data.dataset import Record
from detectron2_ext.engine.mapper import Mapper
from detectron2_ext.engine.run import Mode, run
from detectron2_ext.engine.train_loop import Stopped
from detectron2_ext.utils.errors import InputError
from tests.detectron2_ext.engine.test_processes import STEEP, two_processes
from tests.detectron2_ext.modeling.test_detector import build
from tests.processes import private_registry
from tests.runs import ROOT, assert_identical, train, weights
from tests.strategies import random_bag, random_boxes

STATEFUL = ["IMPORTS", str(ROOT / "tests/stateful.py"), "WSOD.HEAD", "MeanTeacher", "WSOD.MINER", "Counting"]
STATEFUL += ["WSOD.PLUGINS", "[Bank]"]


@pytest.fixture(autouse=True)
def registry():
    with private_registry():
        yield


@pytest.fixture
def quick(options):
    return [*options, "DATASETS.TEST", "()", "SOLVER.WARMUP_ITERS", "0", "SOLVER.BASE_LR", "0.01"]


def memories(folder):
    return torch.load(Path(folder) / runs.FINAL)["optimizer"]["memories"]


def stop_after_one_iteration(options):
    with pytest.raises(Stopped):
        run(load_config("voc07.yaml", options, CONFIGS), Mode(resume=True), lambda: True)


def test_a_bank_and_a_teacher_are_the_same_in_one_process_in_two_and_after_resumes(quick, tmp_path, capsys):
    options = [*quick, *STATEFUL, "SOLVER.MAX_ITER", "5", "SOLVER.AVERAGE", "0.6"]
    alone, _ = train(options, "OUTPUT_DIR", tmp_path / "alone")
    printed = capsys.readouterr().out
    assert all(re.search(rf"iter: 4 .* {name}: \d", printed) for name in ("pull", "agree", "loss_time"))
    for name in ("Bank", "Counting", "MeanTeacher"):
        check_part(PARTS[name])

    steps = memories(alone)["head.mil.refinement.miner.steps"]
    assert list(steps) == [0, 1, 2, 3, 4] and len({noise for _, _, noise in steps.values()}) == 5
    for iteration, (max_iter, calls, _) in steps.items():  # 3 stages on each image that has tags
        assert max_iter == 5 and calls == [(image_id, iteration) for image_id, _ in calls[::3] for _ in "123"]
        assert len(calls) in (6, 9, 12)
    assert len(memories(alone)["head.mil.plugins.0.last"]) == 12  # each image has its own id
    assert weights(alone)["head.norms.0.num_batches_tracked"] == 20

    for _ in range(4):
        stop_after_one_iteration(options)
    resumed, _ = train(options, resume=True)
    assert_identical(alone, resumed)

    shared = [*options, "OUTPUT_DIR", str(tmp_path / "shared")]
    stop_after_one_iteration(shared)
    result = two_processes("--resume", *shared)
    assert result.returncode == 0 and "2 x cpu" in result.stdout, result.stderr
    torch.testing.assert_close(weights(tmp_path / "shared"), weights(alone), rtol=1e-4, atol=1e-6)
    one, two = memories(alone), memories(tmp_path / "shared")
    assert two["head.mil.refinement.miner.steps"] == steps
    torch.testing.assert_close(one["head.mil.plugins.0.last"], two["head.mil.plugins.0.last"])


def test_the_final_weights_are_the_mean_of_the_last_ones(options, tmp_path):
    options = [*options, *STEEP, "DATASETS.TEST", "()", "SOLVER.MAX_ITER", "6"]
    plain, _ = train(options, "SOLVER.CHECKPOINT_PERIOD", 1, "SOLVER.CHECKPOINTS_KEPT", 3)
    last = [torch.load(path)["model"] for path in runs.checkpoints(plain)]
    averaged, _ = train(options, "SOLVER.AVERAGE", 0.5, "OUTPUT_DIR", tmp_path / "averaged")
    expected = {name: torch.stack([each[name] for each in last]).mean(0) for name in last[0]}
    torch.testing.assert_close(weights(averaged), expected)
    assert not torch.allclose(expected["head.streams.weight"], last[-1]["head.streams.weight"], atol=1e-3)


@pytest.mark.parametrize(("fraction", "length"), [(0.5, 8), (1, 5)])
def test_a_lengthened_average_is_that_of_an_unbroken_run(fraction, length, quick, tmp_path):
    options = [*quick, "SOLVER.AVERAGE", str(fraction)]
    train(options, "SOLVER.MAX_ITER", 4)
    longer, _ = train(options, "SOLVER.MAX_ITER", length, resume=True)
    assert_identical(longer, train(options, "SOLVER.MAX_ITER", length, "OUTPUT_DIR", tmp_path / "once")[0])


def test_a_length_whose_average_needs_lost_weights_is_refused(quick):
    options = [*quick, "SOLVER.AVERAGE", "0.5"]
    folder, _ = train(options, "SOLVER.MAX_ITER", 4)
    before = (folder / runs.FINAL).read_bytes()
    with pytest.raises(InputError, match=r"from iteration 3 on, and this run is already at 4.*give it 8 "):
        train(options, "SOLVER.MAX_ITER", 6, resume=True)
    assert runs.checkpoints(folder)[-1].read_bytes() == before


class Watcher(Head):
    """Keeps its bags."""

    needs_second_view = needs_image = True

    def __init__(self):
        super().__init__()
        self.bags = []

    def forward(self, bag):
        self.bags.append(bag)
        return Output(torch.zeros(len(bag.boxes), 3))


def test_a_second_view_shows_the_same_proposals_row_for_row():
    register(Watcher)
    cfg, model = build("WSOD.HEAD", "Watcher", "WSOD.PLUGINS", "[]", "DATASETS.PROPOSALS_DRAWN", 7)
    columns, rows = np.meshgrid(np.arange(240), np.arange(180))
    pixels = np.stack([columns, rows, rows], 2).astype(np.uint8)  # a pixel's colour is its place
    torch.manual_seed(0)
    proposals, pairs = random_boxes(20, 180, 240, 20).numpy(), set()
    for seed in range(12):
        sample = Mapper(cfg, model, True)(Record(0, "", "", (1,), 240, 180), proposals, seed, pixels)
        model.run_head(sample)
        first = model.head.bags[-1]
        pairs.add(tuple((bag.image_size, bag.flipped) for bag in (first, first.second)))
        for bag in (first, first.second):
            x, y = ((bag.boxes[:, :2] + bag.boxes[:, 2:]) / 2).long().T
            centres = (sample.proposals[:, :2] + sample.proposals[:, 2:]) / 2
            assert len(bag.features) == 7 and (bag.image[y, x, :2] - centres).abs().max() < 3
            assert bag.flipped == (bag.image[0, 0, 0] > 200)
    assert len(pairs) == 12 and all(first != second for first, second in pairs)


def test_only_a_component_that_asks_gets_a_second_view():
    cfg, model = build()
    record, pixels = Record(0, "", "", (1,), 64, 48), np.zeros((48, 64, 3), np.uint8)
    assert len(Mapper(cfg, model, True)(record, random_boxes(3, 48, 64).numpy(), 0, pixels).images) == 1


def test_a_config_with_one_view_is_refused():
    with pytest.raises(InputError, match="needs a second view"):
        build(*STATEFUL, "INPUT.SIDES_TRAIN", "96", "INPUT.RANDOM_FLIP", "none")


def test_the_caches_do_not_change_a_second_view(quick, tmp_path):
    options = [*quick, *STATEFUL, "MODEL.BACKBONE.FREEZE_AT", "5", "MODEL.ROI_BOX_HEAD.RANK", "8"]
    options += ["DATASETS.PROPOSALS_DRAWN", "10", "DATASETS.TRAIN_IMAGES", "6"]
    cached, _ = train(options)
    fresh, _ = train(options, "DATALOADER.CACHE_MAPS", False, "OUTPUT_DIR", tmp_path / "fresh")
    torch.testing.assert_close(weights(cached), weights(fresh))


def test_losses_of_one_name_are_summed():
    class Adding(ScorePlugin):
        def forward(self, bag, logits):
            return logits, {"extra": torch.tensor(2.0), "loss_image": torch.tensor(100.0)}

    losses = MIL(Sizes(4, 6, 5), OICR(), [Adding(), Adding()])(random_bag()).losses
    assert losses["extra"] == 4 and 200 < losses["loss_image"] < 205


TAGGER = """
import torch
from cpe_core.parts import Head, Output, register

@register
class Tagger(Head):
    needs_proposals = False

    def __init__(self, sizes):
        super().__init__()
        self.layer = torch.nn.Linear(sizes.channels, sizes.classes)

    def forward(self, bag):
        scores = self.layer(bag.feature_map.float().mean((1, 2))).sigmoid()[None]
        losses = {"tags": (scores - bag.labels).square().mean()} if self.training else {}
        return Output(scores.detach(), losses, torch.tensor([[0.0, 0, 30, 30]]))
"""


def test_fit_prints_a_plug_ins_losses(toy, tmp_path, capsys):
    (tmp_path / "tagger.py").write_text(TAGGER)
    options = {"IMPORTS": str(tmp_path / "tagger.py"), "WSOD.HEAD": "Tagger", "DATASETS.TRAIN_IMAGES": 6}
    options |= {"MODEL.BACKBONE.TIMM_NAME": "test_vit", "MODEL.BACKBONE.WEIGHTS": ""}
    options |= {"INPUT.SIDES_TRAIN": 64, "INPUT.SIDES_TEST": 64, "SOLVER.EPOCHS": 0.5, "SOLVER.MIN_ITER": 2}
    fit(toy["train"], tmp_path / "run", options=options, device="cpu")
    assert re.search(r"iter: 1 .* tags: 0\.\d", capsys.readouterr().out)
