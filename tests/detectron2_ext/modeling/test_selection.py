import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import nms

from detectron2_ext.modeling.selection import best_of_each_class, select
from tests.strategies import random_boxes, seeds


@given(seeds, st.integers(0, 400), st.sampled_from([1, 3, 20, 100]), st.sampled_from([0.0, 0.5]))
def test_equals_nms_on_every_class_and_then_the_cut(seed, count, limit, threshold):
    torch.manual_seed(seed)
    boxes, scores = random_boxes(count, 90, 120, 40.0), torch.rand(count, 3, dtype=torch.float64)
    rows = [
        (scores[i, c].item(), c, i) for c in range(3) for i in nms(boxes.double(), scores[:, c], 0.3).tolist()
    ]
    rows = sorted((row for row in rows if row[0] > threshold), reverse=True)[:limit]
    found = select((90, 120), boxes, scores, threshold, 0.3, limit)
    assert list(zip(found.scores.tolist(), found.pred_classes.tolist(), strict=True)) == [
        row[:2] for row in rows
    ]
    assert torch.equal(found.pred_boxes.tensor, boxes[[row[2] for row in rows]])
    best = best_of_each_class((90, 120), boxes, scores)
    assert best.scores.tolist() == (scores.amax(0).tolist() if count else [])
