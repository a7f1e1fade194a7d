import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from cpe_core.models.box_head import BoxHead
from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.data.images import inspect_images
from detectron2_ext.data.load import load_dataset
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.precompute import check_disk, fill_caches
from detectron2_ext.engine.splits import with_proposals
from detectron2_ext.utils.errors import InputError
from tests.runs import assert_identical, train

FROZEN = ("MODEL.BACKBONE.FREEZE_AT", 5, "MODEL.ROI_BOX_HEAD.RANK", 12, "INPUT.SIDES_TEST", 96)
FROZEN += ("DATASETS.PROPOSALS_DRAWN", 15)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_cached_roi_features_change_no_result_and_follow_the_proposals(
    precision, options, tmp_path, monkeypatch
):
    calls, encode = [], BoxHead.roi_features
    monkeypatch.setattr(BoxHead, "roi_features", lambda *args: calls.append(1) or encode(*args))

    def run(name, *more):
        calls.clear()
        return train(options, *FROZEN, "MODEL.PRECISION", precision, "OUTPUT_DIR", tmp_path / name, *more)[0]

    def assert_same(a, b):
        assert_identical(a, b)
        assert (a / "eval/val/detections.json").read_text() == (b / "eval/val/detections.json").read_text()

    first = run("first")
    assert calls and "GB of RoI features" in (first / "log.txt").read_text()
    assert_same(first, run("again"))
    assert not calls
    assert_same(first, run("plain", "DATALOADER.CACHE_MAPS", False))
    fewer = ("DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN", 9)
    assert_same(run("fewer", *fewer), run("fewer, plain", *fewer, "DATALOADER.CACHE_MAPS", False))


def test_the_disk_must_hold_only_what_is_not_cached_yet(options, toy, tmp_path, monkeypatch):
    monkeypatch.setenv("CPE_CACHE", str(tmp_path / "cache"))
    cfg = load_config("voc07.yaml", [*options, *map(str, FROZEN), "DATASETS.CLASSES", "a,b"], CONFIGS)
    model, dataset = build_model(cfg), load_dataset(str(toy["val"]))
    records = inspect_images(dataset.records)

    def fits(free):
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
            try:
                check_disk(cfg, model, records, [])
            except InputError as error:
                assert "CPE_CACHE" in str(error)
                return False
        return True

    assert not fits(5 * 32_000)
    split = with_proposals(replace(dataset, records=tuple(records)))
    assert fits(5 * 32_000) and not fits(40_000)
    fill_caches(cfg, model, split.items(), [])
    assert 40_000 < sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors")) < 5 * 32_000
    assert fits(0)
