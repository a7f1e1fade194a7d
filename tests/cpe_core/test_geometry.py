import torch
from hypothesis import given
from torchvision.ops import box_iou, generalized_box_iou

from cpe_core import geometry
from tests.strategies import random_boxes, seeds


def test_worked_strips():
    # w = 40 and h = 20, so w' = 1600 / 80 = 20 and h' = 400 / 160 = 2.5. The left strip meets the border.
    strips = geometry.strips(torch.tensor([[10.0, 30, 50, 50]]), (100, 200))[:, 0]
    assert strips.tolist() == [[0, 30, 10, 50], [50, 30, 70, 50], [10, 27.5, 50, 30], [10, 50, 50, 52.5]]


@given(seeds)
def test_strips_touch_their_box_and_stay_in_the_image(seed):
    torch.manual_seed(seed)
    boxes = random_boxes(20, 90, 120)
    for strip in geometry.strips(boxes, (90, 120)):
        assert strip.min() >= 0 and (strip[:, 2] <= 120).all() and (strip[:, 3] <= 90).all()
        assert geometry.intersection(strip, boxes).diagonal().max() == 0
        union = torch.cat([strip[:, :2].minimum(boxes[:, :2]), strip[:, 2:].maximum(boxes[:, 2:])], 1)
        torch.testing.assert_close(geometry.area(union), geometry.area(strip) + geometry.area(boxes))


@given(seeds)
def test_iou_is_torchvisions_and_deltas_invert(seed):
    torch.manual_seed(seed)
    a, b = random_boxes(9, 90, 120), random_boxes(9, 90, 120)
    torch.testing.assert_close(geometry.iou(a, b), box_iou(a, b))
    torch.testing.assert_close(geometry.giou(a, b), generalized_box_iou(a, b).diagonal())
    torch.testing.assert_close(geometry.apply_deltas(a, geometry.to_deltas(a, b)), b, atol=1e-3, rtol=0)


def test_boxes_without_area_give_finite_results():
    point = torch.tensor([[5.0, 5, 5, 5]])
    assert geometry.iou(point, point) == 0
    assert geometry.strips(point, (9, 9)).isfinite().all()
