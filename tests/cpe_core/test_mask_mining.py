import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from scipy.stats import mannwhitneyu

from cpe_core.fit.mask_mining import mine, recurrence
from cpe_core.fit.patch_labels import from_masks
from cpe_core.geometry import iou
from tests.cpe_core.painted import SIDE, image
from tests.strategies import random_boxes, seeds


def kept(images, **options):
    return [sorted(rows.tolist()) for _, rows in mine(images, **options)]


def test_the_whole_object_beats_its_part_and_the_background():
    body, head = (6, 6, 16, 18), (6, 6, 10, 10)
    animal = image([(body, 1, 0.7), (head, 2, 1.0)], [head, body, (0, 0, SIDE, SIDE)])
    assert kept([animal] * 3) == [[1]] * 3


def test_neighbours_get_a_box_each_and_not_one_together():
    left, right = (2, 8, 9, 16), (13, 8, 20, 16)
    herd = image([(left, 1, 1.0), (right, 1, 1.0)], [(2, 8, 20, 16), left, right])
    alone = image([(left, 1, 1.0)], [left])
    assert kept([herd, alone, alone]) == [[1, 2], [0], [0]]


def test_what_also_occurs_without_the_tag_gets_no_box():
    sign, other = (3, 3, 9, 9), (14, 14, 20, 20)
    tagged = image([(sign, 1, 1.0), (other, 2, 1.0)], [sign, other])  # the class map cannot tell them apart
    untagged = image([(other, 2, 0.0)], [other], tags=())
    assert kept([tagged] * 3 + [untagged]) == [[0]] * 3 + [[]]
    assert kept([tagged] * 3 + [untagged], use_recurrence=False)[0] == [0, 1]


def test_an_image_without_tags_has_no_class_map_to_sum(monkeypatch):
    monkeypatch.setattr(F, "embedding_bag", lambda *_, **__: pytest.fail("it fails on some empty tables"))
    assert image([], [(3, 3, 9, 9)], tags=()).scores.shape == (1, 0)


def test_the_other_images_outvote_an_odd_mask():
    usual, odd = (3, 3, 9, 9), (13, 13, 21, 21)
    images = [image([(usual, 1, 1.0), (odd, 2, 1.0)], [usual, odd])] + [image([(usual, 1, 1.0)], [usual])] * 4
    assert kept(images)[0] == [0] and kept(images, rounds=0)[0] == [0, 1]


@given(seeds)
def test_recurrence_is_the_mann_whitney_statistic(seed):
    torch.manual_seed(seed)
    mask, tagged, untagged = (F.normalize(torch.randn(*n, 6), dim=-1) for n in ((1,), (5, 3), (7, 3)))
    nearest = ([max(float(other @ mask[0]) for other in masks) for masks in x] for x in (tagged, untagged))
    assert float(recurrence(mask, tagged, untagged)) == pytest.approx(mannwhitneyu(*nearest).statistic / 35)


@given(seeds)
def test_every_tag_gets_separate_boxes_and_no_other_class_does(seed):
    torch.manual_seed(seed)
    images = []
    for _ in range(1 + seed % 4):
        boxes = random_boxes(int(torch.randint(1, 9, ())), SIDE, SIDE, 2).round().long().tolist()
        things = [(box, int(torch.randint(8, ())), float(torch.rand(()))) for box in boxes[::2]]
        images.append(image(things, boxes, (torch.rand(3) < 0.5).nonzero()[:, 0].tolist()))
    for candidates, (boxes, rows) in zip(images, mine(images), strict=True):
        assert set(boxes.classes.tolist()) == set(candidates.tags.tolist())
        assert ((boxes.scores > 0) & (boxes.scores <= 1)).all()
        same_class = (boxes.classes[:, None] == boxes.classes).triu(1)
        assert not (same_class & (iou(boxes.boxes, boxes.boxes) > 0.5)).any()
        patches, classes = from_masks(boxes, candidates.coverage[rows], torch.zeros(SIDE, SIDE), 3)
        assert torch.equal(classes < 3, candidates.coverage[rows].any(0)[patches])
