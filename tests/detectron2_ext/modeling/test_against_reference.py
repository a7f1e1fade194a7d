"""The fast path computes the same function as the plain reference."""

import pytest
import torch

from detectron2_ext.engine.solver import build_optimizer
from tests.detectron2_ext.modeling.test_detector import DEVICES, build, sample
from tests.reference.detector import Detector


@pytest.mark.parametrize("device", DEVICES)
def test_losses_updates_and_detections_agree_in_fp32(device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cfg, model = build("MODEL.DEVICE", device, "WSOD.MIL.FEW_CLASSES", "0", "SOLVER.BASE_LR", "0.02")
    for parameter in model.head.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    plain, start = Detector(model), model.box_head.fcs[0].weight.clone()
    ours, theirs = build_optimizer(cfg.SOLVER, model), plain.optimizer(0.02)
    for group in ours.param_groups:
        group["lr"] *= group["factor"]
    for seed in range(3):
        one = sample(cfg, model, True, tags=(0, 2), seed=seed)
        ours.zero_grad(set_to_none=False)
        losses = model([one])
        sum(losses.values()).backward()
        ours.step()
        torch.testing.assert_close(losses, plain.step(theirs, one), rtol=1e-3, atol=1e-5)
    assert (model.box_head.fcs[0].weight - start).abs().max() > 1e-4
    torch.testing.assert_close(Detector(model).state_dict(), plain.state_dict(), rtol=1e-3, atol=2e-5)

    one = sample(cfg, model.eval(), False)
    torch.testing.assert_close(tuple(model([one])[0]), Detector(model).predict(one))
