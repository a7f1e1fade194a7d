import pytest

from detectron2_ext.engine.solver import build_optimizer
from tests.detectron2_ext.modeling.test_detector import build


def test_each_weight_has_its_modules_share_of_the_rate():
    rates = ("MODEL.BACKBONE.LR_FACTOR", 0.2, "WSOD.MIL.STREAM_LR_FACTOR", 0.5, "WSOD.CPE.LR_FACTOR", 0.1)
    cfg, model = build(*rates)
    last_conv = [name for name, _ in model.backbone.named_parameters("backbone")][-2]
    model.head.plugins[0].decoders.lr_factor = 7
    groups = build_optimizer(cfg.SOLVER, model).param_groups
    factors = {
        n: [g["factor"] for g in groups for x in g["params"] if x is p] for n, p in model.named_parameters()
    }
    expected = {
        "backbone.features.0.weight": [],  # frozen
        last_conv: [0.2],
        "box_head.fcs.0.weight": [1],
        "box_head.fcs.0.bias": [2],
        "head.streams.weight": [0.5],
        "head.streams.bias": [1],
        "head.plugins.0.semantics.0.weight": [0.1],
        "head.plugins.0.decoders.bias": [14],
    }
    for name, factor in expected.items():
        assert factors[name] == pytest.approx(factor), name
