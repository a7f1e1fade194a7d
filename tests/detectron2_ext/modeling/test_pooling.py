import pytest
import torch
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from hypothesis import given
from hypothesis import strategies as st

from cpe_core.cpu.roi_pool import roi_pool_cpu
from tests.strategies import random_boxes, seeds


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@given(seeds, st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 5, 70]), st.sampled_from([8, 14]))
def test_equals_detectron2s_roi_pool(dtype, seed, height, width, channels, stride):
    torch.manual_seed(seed)
    feature_map = (torch.randn(channels, height, width) * 4).round().div(3).to(dtype)  # with many ties
    boxes = random_boxes(12, height * stride + 40, width * stride + 40, 0.0) - 20  # some leave the map
    boxes[:4] = (boxes[:4] / stride * 2).round() * stride / 2  # some lie on the rounding boundaries
    plain = feature_map.float().clone().requires_grad_()
    expected = ROIPooler(7, (1 / 8,), 0, "ROIPool").level_poolers[0]
    expected.spatial_scale = 1 / stride
    expected = expected(plain[None], torch.nn.functional.pad(Boxes(boxes).tensor, (1, 0))).permute(0, 2, 3, 1)

    assert torch.equal(roi_pool_cpu(feature_map, boxes, stride, 7).float(), expected)
    pooled = roi_pool_cpu(feature_map.requires_grad_(), boxes, stride, 7)
    assert torch.equal(pooled.float(), expected)
    grad = torch.randint(-3, 4, pooled.shape).float()
    pooled.backward(grad.to(dtype))
    expected.backward(grad)
    assert torch.equal(feature_map.grad, plain.grad.to(dtype))
