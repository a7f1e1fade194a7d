import pytest

from detectron2_ext.modeling.box_head import BoxHead
from tests.runs import assert_identical, train

FROZEN = ("MODEL.BACKBONE.FREEZE_AT", 5, "MODEL.ROI_BOX_HEAD.RANK", 12, "INPUT.SIDES_TEST", 96)
FROZEN += ("DATASETS.PROPOSALS_DRAWN", 15)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_cached_codes_change_no_result_and_follow_the_proposals(precision, options, tmp_path, monkeypatch):
    calls, encode = [], BoxHead.encode
    monkeypatch.setattr(BoxHead, "encode", lambda *args: calls.append(1) or encode(*args))

    def run(name, *more):
        calls.clear()
        return train(options, *FROZEN, "MODEL.PRECISION", precision, "OUTPUT_DIR", tmp_path / name, *more)[0]

    def assert_same(a, b):
        assert_identical(a, b)
        assert (a / "eval/val/detections.json").read_text() == (b / "eval/val/detections.json").read_text()

    first = run("first")
    assert calls and "GB of codes" in (first / "log.txt").read_text()
    assert_same(first, run("again"))
    assert not calls
    assert_same(first, run("plain", "DATALOADER.CACHE_MAPS", False))
    fewer = ("DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN", 9)
    assert_same(run("fewer", *fewer), run("fewer, plain", *fewer, "DATALOADER.CACHE_MAPS", False))
