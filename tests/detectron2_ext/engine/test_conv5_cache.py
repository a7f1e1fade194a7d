"""Training conv5 on the cached output of the four frozen blocks before it."""

import json

import pytest
import torch

from cpe_core.models.detector import DetectionModel
from cpe_core.models.sample import Sample, View
from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.feature_cache import NO_CACHES, FeatureCache
from detectron2_ext.engine.precompute import fill_caches
from tests.runs import TINY, assert_identical, train, weights

CONFIG = "voc07_conv5.yaml"
SMALL = ("MODEL.ROI_BOX_HEAD.RANK", "12", "MODEL.VGG.WIDTHS", "4,4,8,6,8")
CONV4, CONV5 = "backbone.features.9.weight", "backbone.features.12.weight"


def build(*options, config=CONFIG):
    cfg = load_config(config, [*TINY, *SMALL, "DATASETS.CLASSES", "[a,b]", *map(str, options)], CONFIGS)
    return cfg, build_model(cfg)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_cache_changes_no_result_and_spares_the_frozen_blocks(precision, options, tmp_path, monkeypatch):
    calls, normalise = [], DetectionModel._normalised
    monkeypatch.setattr(DetectionModel, "_normalised", lambda *args: calls.append(1) or normalise(*args))

    def run(name, *more):
        calls.clear()
        more += ("MODEL.PRECISION", precision, "OUTPUT_DIR", tmp_path / name)
        folder, _ = train(options, *SMALL, *more, config=CONFIG)
        return folder, json.loads((folder / "eval/val/detections.json").read_text())

    plain, expected = run("plain", "DATALOADER.CACHE_MAPS", False)
    run("filling", "WSOD.PLUGINS", "[]", "SOLVER.MAX_ITER", 1)
    assert calls
    cached, detections = run("cached")
    assert not calls
    assert_identical(plain, cached)
    assert detections and detections == expected
    start, end = build()[1].state_dict(), weights(cached)
    assert torch.equal(start[CONV4], end[CONV4]) and not torch.equal(start[CONV5], end[CONV5])


def test_a_plugin_changes_neither_the_order_of_images_nor_the_drawn_proposals(options, tmp_path, monkeypatch):
    seen, run_head = [], DetectionModel.run_head

    def record(model, sample):
        seen[-1].append((sample.file_name, sample.proposals.tolist()))
        return run_head(model, sample)

    monkeypatch.setattr(DetectionModel, "run_head", record)
    for plugins, seed in (("[]", 0), ("[CPE]", 0), ("[]", 1)):
        seen.append([])
        more = ("WSOD.PLUGINS", plugins, "SEED", seed, "OUTPUT_DIR", tmp_path / str(len(seen)))
        train(options, *SMALL, *more, "DATASETS.PROPOSALS_DRAWN", 15, "DATASETS.TEST", "", config=CONFIG)
    assert seen[0] == seen[1] != seen[2]


def test_only_the_frozen_weights_name_the_cache():
    cfg, model = build()
    caches = fill_caches(cfg, model, [], [])
    assert caches.roi_features is None
    model.state_dict()[CONV5].add_(1)
    assert fill_caches(cfg, model, [], []).feature_maps.folder == caches.feature_maps.folder
    model.state_dict()[CONV4].add_(1)
    assert fill_caches(cfg, model, [], []).feature_maps.folder != caches.feature_maps.folder


def test_a_wholly_frozen_backbone_keeps_its_released_key():
    cfg, model = build(config="voc07_cpu.yaml")
    statistics = (model.pixel_mean.tolist(), model.pixel_std.tolist())
    released = FeatureCache(
        model.backbone.state_dict(), ("DilatedVGG", "test_vit", 8, torch.float32, *statistics)
    )
    assert fill_caches(cfg, model, [], []).feature_maps.folder == released.folder


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("voc07.yaml", ()),
        ("voc07.yaml", ("MODEL.BACKBONE.FREEZE_AT", 4)),  # too many views
        (CONFIG, ("MODEL.BACKBONE.FREEZE_AT", 3)),
    ],
)
def test_large_maps_and_many_views_are_not_cached(config, options):
    assert fill_caches(*build(*options, config=config), [], []) == NO_CACHES


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("loss", ["loss_cpe", "loss_refine2"])  # by the channel mean; by ROIPool and RANK
def test_one_loss_alone_reaches_conv5_from_a_cached_map(loss, precision):
    _, model = build("MODEL.PRECISION", precision)
    image = torch.randint(256, (96, 128, 3), dtype=torch.uint8)
    boxes = torch.tensor([[8.0, 8, 60, 50], [30, 20, 120, 90], [50, 40, 90, 70]])
    sample = Sample("image", [View.of((96, 128), 128, False)], boxes, tags=torch.tensor([1]))
    sample.feature_maps = [model.frozen_map(image)]
    model.train().run_head(sample).losses[loss].backward()
    assert model.get_parameter(CONV5).grad.abs().sum() > 0
    assert model.get_parameter(CONV4).grad is None


def test_the_projection_follows_a_basis_that_is_loaded_later():
    box_head, other = (build("SEED", seed)[1].box_head for seed in (0, 1))
    inputs = torch.rand(8, 12, 16).bfloat16(), torch.tensor([[8.0, 8, 60, 50]])
    assert not torch.equal(box_head.roi_features(*inputs), other.roi_features(*inputs))
    box_head.load_state_dict(other.state_dict())
    assert torch.equal(box_head.roi_features(*inputs), other.roi_features(*inputs))
