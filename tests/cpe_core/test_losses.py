import math

import pytest
import torch
from hypothesis import given

from cpe_core.losses import image_loss, refinement_loss, two_stream_scores
from tests.reference import dcpe as reference
from tests.strategies import seeds


def test_worked_scores_and_loss():
    logits = torch.tensor([[[3.0, 1], [1, 1]], [[1, 1], [1, 3]]]).log()
    torch.testing.assert_close(two_stream_scores(logits), torch.tensor([[3 / 8, 1 / 16], [1 / 4, 3 / 8]]))
    assert image_loss(logits, torch.tensor([1.0, 0])) == pytest.approx(-math.log(5 / 8 * 9 / 16) / 2)


@given(seeds)
def test_image_loss_is_cross_entropy_of_the_summed_scores(seed):
    torch.manual_seed(seed)
    logits, labels = 2 * torch.randn(2, 7, 5).requires_grad_(), torch.randint(2, (5,)).float()
    ours, theirs = image_loss(logits, labels), reference.image_loss(*logits.double(), labels.double())
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    torch.testing.assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(theirs, logits))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_runaway_absent_class_is_pulled_down(dtype):
    logits = torch.zeros(2, 5, 3, dtype=dtype)
    logits[0, :, 1] = 30
    loss = image_loss(logits.requires_grad_(), torch.tensor([1.0, 0, 0]))
    loss.backward()
    assert loss.item() == pytest.approx((30 + 30 - math.log(2)) / 3, rel=1e-4)
    assert logits.grad.isfinite().all() and (logits.grad[0, :, 1] > 0.1).all()


def test_one_class_has_a_gradient_either_way():
    for label, sign in ((1.0, -1), (0.0, 1)):
        logits = torch.zeros(2, 4, 1, requires_grad=True)
        image_loss(logits, torch.tensor([label])).backward()
        assert (logits.grad[0] * sign > 0).all()


def test_refinement_loss_averages_over_all_proposals():
    loss = refinement_loss(torch.zeros(4, 3), torch.tensor([0, 1, 2, 2]), torch.tensor([1.0, 0.5, 0.5, 0]))
    assert loss == pytest.approx(2 * math.log(3) / 4)
