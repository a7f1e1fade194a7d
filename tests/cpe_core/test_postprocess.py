import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import nms

from cpe_core.models.postprocess import Postprocess
from tests.strategies import random_boxes, seeds


@given(seeds, st.integers(0, 400), st.sampled_from([1, 3, 20, 100]), st.sampled_from([0.0, 0.5]))
def test_equals_nms_on_every_class_and_then_the_cut(seed, count, limit, threshold):
    torch.manual_seed(seed)
    boxes, scores = random_boxes(count, 90, 120, 40.0), torch.rand(count, 3, dtype=torch.float64)
    rows = [
        (scores[i, c].item(), c, i) for c in range(3) for i in nms(boxes.double(), scores[:, c], 0.3).tolist()
    ]
    rows = sorted((row for row in rows if row[0] > threshold), reverse=True)[:limit]
    kept = Postprocess(threshold, 0.3, limit).select((90, 120), boxes, scores)
    assert list(zip(kept.scores.tolist(), kept.classes.tolist(), strict=True)) == [row[:2] for row in rows]
    assert torch.equal(kept.boxes, boxes[[row[2] for row in rows]])
    best = Postprocess().best_of_each_class((90, 120), boxes, scores)
    assert best.scores.tolist() == (scores.amax(0).tolist() if count else [])
