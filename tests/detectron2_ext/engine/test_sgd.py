import copy

import pytest
import torch

from detectron2_ext.engine import sgd


@pytest.mark.parametrize("momentum", [0.9, 0.5])
def test_updates_and_saved_state_are_those_of_torchs_sgd(momentum, monkeypatch):
    monkeypatch.setattr(sgd, "CHUNK", 20)
    torch.manual_seed(0)
    start = [torch.randn(7, 9), torch.randn(3), torch.randn(2, 3, 4), torch.randn(())]
    ours, theirs = ([x.clone().requires_grad_() for x in start] for _ in range(2))
    optimizers = [
        kind(weights, 0.1, momentum, weight_decay=0.03)
        for kind, weights in ((sgd.CarriedSGD, ours), (torch.optim.SGD, theirs))
    ]
    for update in range(6):
        for optimizer, weights in zip(optimizers, (ours, theirs), strict=True):
            optimizer.param_groups[0]["lr"] = 0.1 / (update + 1)
            optimizer.zero_grad()
            for image in range(2):
                sum((x + image).sin().sum() for x in weights).backward()
            optimizer.step()
        states = [copy.deepcopy(optimizer.state_dict()) for optimizer in optimizers]
        torch.testing.assert_close((ours, states[0]["state"]), (theirs, states[1]["state"]))
        if update == 2:  # each goes on from the other's checkpoint
            for x in ours:
                x.grad = None
            optimizers[0].load_state_dict(states[1])
            optimizers[1].load_state_dict(states[0])
