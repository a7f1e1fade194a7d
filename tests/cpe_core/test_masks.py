import pytest
import torch
from hypothesis import given
from torchvision.ops import masks_to_boxes

from cpe_core.fit.masks import distinct_masks, mask_boxes, prompt_points
from cpe_core.fit.segmenter import Segmenter
from tests.strategies import seeds


def rectangle(x1, y1, x2, y2, side=32):
    logits = torch.full((side, side), -5.0)
    logits[y1:y2, x1:x2] = 5.0
    return logits


@given(seeds)
def test_the_boxes_of_sharp_masks_are_torchvisions(seed):
    torch.manual_seed(seed)
    masks = torch.rand(5, 16, 16) < 0.02
    masks[:, seed % 16, seed // 16 % 16] = True
    expected = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1])
    torch.testing.assert_close(16 * mask_boxes(2 * masks.float() - 1), expected)


def test_an_edge_lies_where_the_logits_cross_zero():
    row = torch.tensor([-9.0, -1.0, 3.0, 1.0, -1.0, -9.0, -9.0, -9.0])  # pixel centres are at 0.5, 1.5, ...
    assert (8 * mask_boxes(row.expand(1, 8, 8))).tolist() == [[1.75, 0, 4.0, 8]]


def test_empty_masks_duplicates_and_specks_go():
    speckled = rectangle(2, 2, 12, 12).maximum(rectangle(28, 28, 30, 30))
    logits = torch.stack(
        [rectangle(0, 0, 0, 0), rectangle(16, 4, 30, 20), rectangle(16, 4, 30, 21), speckled]
    )
    masks = distinct_masks(logits, torch.tensor([0.99, 0.7, 0.8, 0.6]))
    assert (32 * masks.boxes).round().tolist() == [[16, 4, 30, 21], [2, 2, 12, 12]]
    assert masks.quality.tolist() == pytest.approx([0.8, 0.6])
    assert masks.pixels.sum((1, 2)).tolist() == [14 * 17, 100]
    assert not len(distinct_masks(logits[:1], torch.ones(1)).boxes)


def test_a_small_peak_is_prompted_beside_a_large_one():
    foreground = torch.zeros(20, 40)
    foreground[2:10, 2:10], foreground[15, 30] = 1.0, 0.6
    points = (prompt_points(foreground, 6) * torch.tensor([40, 20])).tolist()
    assert pytest.approx([30.5, 15.5]) in points
    assert sum(x < 10 and y < 10 for x, y in points) == 5
    assert len(prompt_points(torch.zeros(2, 2), 40).unique(dim=0)) == 4


@torch.no_grad()
def test_our_decoding_is_that_of_transformers():
    torch.manual_seed(0)
    segmenter = Segmenter(256)
    for weight in segmenter.sam.mask_decoder.parameters():  # its own start leaves biases at 0
        weight.add_(0.05 * torch.randn_like(weight))
    embeddings, points = (
        segmenter.embed(torch.randint(256, (90, 120, 3), dtype=torch.uint8)),
        torch.rand(11, 2),
    )
    embeddings = [torch.randn_like(x) for x in embeddings]
    logits, quality = segmenter.decode(embeddings, points)
    stock = segmenter.sam(image_embeddings=embeddings, input_points=256 * points[None, :, None])
    assert logits.std() > 0.01
    torch.testing.assert_close(logits, stock.pred_masks[0].flatten(0, 1), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(quality, stock.iou_scores.flatten())
