import torch
from hypothesis import given
from torchvision.ops import masks_to_boxes

from cpe_core.assignment import Seeds
from cpe_core.fit.paste import with_copy
from cpe_core.geometry import iou
from cpe_core.parts import Bag
from tests.strategies import seeds

STRIDE = 4


def scene(box):
    """One rectangle, in patches. It is 1 in the features and white in the image, and the rest is 0."""
    x1, y1, x2, y2 = box
    features = torch.zeros(1, 20, 40)
    features[:, y1:y2, x1:x2] = 1
    pixels = (255 * features[0]).byte().repeat_interleave(STRIDE, 0).repeat_interleave(STRIDE, 1)
    targets = Seeds(STRIDE * torch.tensor([box]).float(), torch.tensor([0]), torch.tensor([0.7]))
    empty, image = torch.zeros(0, 4), pixels[..., None].repeat(1, 1, 3)
    return Bag(empty, empty, features, STRIDE, (80, 160), torch.ones(1), None, targets, image)


def pasted(bag):
    return with_copy(bag, bag.feature_map.flatten(1).T > 0)


@given(seeds)
def test_the_new_box_holds_what_was_pasted_in_features_and_pixels(seed):
    torch.manual_seed(seed)
    left = int(torch.randint(28, ()))
    bag = scene([left, 5, left + 12, 15])
    result = pasted(bag)
    assert torch.equal(bag.feature_map, scene([left, 5, left + 12, 15]).feature_map)
    if result is bag:
        return
    boxes, classes, scores = result.pseudo_boxes
    assert torch.equal(boxes[:1], bag.pseudo_boxes.boxes) and iou(boxes[:1], boxes[1:]) <= 0.5
    assert classes.tolist() == [0, 0] and scores[0] == scores[1]
    for added, scale in (
        (result.feature_map > bag.feature_map, STRIDE),
        ((result.image > bag.image)[None, ..., 0], 1),
    ):
        (outline,) = scale * (masks_to_boxes(added) + torch.tensor([0, 0, 1, 1]))
        assert (outline[:2] >= boxes[1, :2] - STRIDE).all() and (outline[2:] <= boxes[1, 2:] + STRIDE).all()


def test_most_draws_paste_a_large_object_and_none_a_thin_one():
    torch.manual_seed(0)
    large, thin = scene([14, 5, 26, 15]), scene([14, 5, 15, 15])
    assert sum(pasted(large) is not large for _ in range(40)) > 20
    assert all(pasted(thin) is thin for _ in range(10))
