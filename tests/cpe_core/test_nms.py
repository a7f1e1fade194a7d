import pytest
import torch
from torchvision import ops

from cpe_core.cpu.nms import nms


@pytest.mark.parametrize("seed", range(40))
def test_it_keeps_what_torchvision_keeps(seed):
    """Whole numbers give ties, boxes without area, and overlaps of exactly the threshold."""
    torch.manual_seed(seed)
    corners = torch.randint(8, (3 * seed, 2, 2)) + torch.rand(3 * seed, 2, 2) * (seed % 2)
    boxes = corners.sort(1).values.flatten(1).to(torch.float64 if seed % 3 else torch.float32)
    scores = torch.randint(20, (len(boxes),)).to(boxes.dtype)
    for iou, limit in ((0.5, 1000), (0.3, 5), (0.0, 1000), (1.0, 1000)):
        assert torch.equal(nms(boxes, scores, iou, limit), ops.nms(boxes, scores, iou)[:limit])
