import math

import pytest
import torch

from cpe_core.assignment import Seeds
from cpe_core.fit import exemplars
from cpe_core.fit.mask_mining import mine
from cpe_core.fit.patch_labels import from_boxes
from tests.cpe_core.painted import SIDE, image

HEAD, ANIMAL = [4, 4, 10, 10], [4, 4, 20, 14]


def seeds(boxes, classes):
    return Seeds(
        torch.tensor(boxes).float().view(-1, 4), torch.tensor(classes).long(), torch.ones(len(classes))
    )


def test_drawn_boxes_turn_the_other_images_from_the_head_to_the_whole_animal():
    images = [image([(ANIMAL, 1, 0.0), (HEAD, 2, 0.95)], [HEAD, ANIMAL]) for _ in range(8)]
    assert [rows.tolist() for _, rows in mine(images)] == [[0]] * 8
    for boxed in images[:3]:
        boxed.drawn = seeds([[x / SIDE for x in ANIMAL]], [0])
    assert [rows.tolist() for _, rows in mine(images)] == [[1]] * 8


def test_an_images_own_boxes_do_not_choose_its_masks():
    images = [image([(ANIMAL, 1, 0.0), (HEAD, 2, 0.95)], [HEAD, ANIMAL]) for _ in range(2)]
    images[0].drawn = seeds([[x / SIDE for x in ANIMAL]], [0])
    looks = [torch.eye(2)] * 2
    own, other = exemplars.exemplar_factors(images, looks, [torch.ones(2)] * 2, tag=0)
    assert own.tolist() == [1, 1] and other[0] < 0.1 and other[1] > 10


def test_worked_weights_and_size_correction():
    """Class 0 is always found, in boxes that are 0.8 as wide. Class 1 never is, and class 2 has no boxes."""
    drawn, pseudo = (
        seeds([[0, 0, 0.5, 0.5], [0.6, 0.6, 1, 1]], [0, 1]),
        seeds([[0.05, 0, 0.45, 0.5]] * 2, [0, 1]),
    )
    weights, deltas = exemplars.compare([(pseudo, drawn)] * 5, classes=3)
    # F1 is 2 (5 + 1.8) / 16 = 0.85, 3.6 / 16 = 0.225 and 0.6
    assert weights.tolist() == [1, 0, 1]
    fixed = exemplars.corrected(pseudo, weights, deltas)
    width = 0.4 * math.sqrt(0.5 / 0.4)  # five boxes give half of the correction
    assert fixed.boxes[0].tolist() == pytest.approx([0.25 - width / 2, 0, 0.25 + width / 2, 0.5], abs=1e-6)
    assert fixed.scores.tolist() == [1, 0]


def test_a_small_box_keeps_its_patch_inside_a_large_one():
    torch.manual_seed(0)
    patches, classes = from_boxes(seeds([[0.26, 0.26, 0.28, 0.28], [0, 0, 0.5, 1]], [1, 0]), (4, 4), 2)
    expected = torch.tensor([[0, 0, 2, 2], [0, 1, 2, 2], [0, 0, 2, 2], [0, 0, 2, 2]]).flatten()
    assert torch.equal(classes, expected[patches]) and 1 in classes


def test_an_image_without_boxes_is_all_background():
    assert from_boxes(seeds([], []), (4, 4), 2)[1].unique().tolist() == [2]
