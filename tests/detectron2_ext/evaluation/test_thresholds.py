import numpy as np
import pytest

from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.pseudo_boxes import pseudo_boxes
from detectron2_ext.evaluation.thresholds import confident, fit_thresholds

CLASSES = ("cat", "dog", "owl")
WHOLE, HEAD, APART = (0, 0, 100, 100), (10, 10, 50, 50), (200, 0, 300, 100)


def boxes_of(*rows):
    """Each row is a class, a score and a box."""
    boxes = np.float32([row[2] for row in rows]).reshape(-1, 4)
    return Detections(boxes, np.float64([row[1] for row in rows]), np.int64([row[0] for row in rows]))


def evaluated(images, spare=None):
    """Each image is its tags and its detections."""
    records = tuple(Record(i, f"{i}.jpg", "", tags) for i, (tags, _) in enumerate(images))
    dataset = Dataset("pets", "", "voc07", CLASSES, (1, 2, 3), records, None)
    return dataset, Results(CLASSES, (1, 2, 3), [each for _, each in images], spare)


@pytest.mark.parametrize("scale", [1, 0.01])
def test_each_class_is_cut_between_its_tagged_and_untagged_images(scale):
    cat = ((0,), boxes_of((0, 0.9 * scale, WHOLE), (1, 0.1 * scale, WHOLE)))
    dog = ((1,), boxes_of((0, 0.6 * scale, WHOLE), (1, 0.3 * scale, WHOLE)))
    thresholds = fit_thresholds([evaluated([cat, dog] * 500)])
    assert [thresholds["cat"] / scale, thresholds["dog"] / scale] == pytest.approx([0.75, 0.2], abs=0.02)


def test_rare_and_unseen_classes_lean_on_the_shared_threshold():
    cat, neither = ((0,), boxes_of((0, 0.9, WHOLE))), ((), boxes_of((0, 0.3, WHOLE)))
    thresholds = fit_thresholds([evaluated([cat, neither] * 50 + [((1,), boxes_of((1, 0.2, WHOLE)))])])
    assert thresholds["owl"] == pytest.approx(0.6) and 0.5 < thresholds["dog"] < 0.6


def test_a_class_in_every_image_is_not_cut_at_its_weakest():
    images = [((0,), boxes_of((0, score, WHOLE))) for score in (0.8, 0.8, 0.01)]
    assert fit_thresholds([evaluated(images)])["cat"] == pytest.approx(0.4)


def test_without_tags_boxes_are_held_to_the_images_best():
    boxes = boxes_of((0, 0.6, WHOLE), (1, 0.35, WHOLE), (2, 0.25, WHOLE))
    assert fit_thresholds([evaluated([(None, boxes)])]) == {}
    assert confident(boxes, CLASSES, {}).tolist() == [True, True, False]
    assert not confident(boxes_of((0, 0.01, WHOLE)), CLASSES, {}).any()


def test_pseudo_boxes_follow_the_tags():
    boxes = boxes_of((0, 0.8, HEAD), (0, 0.9, WHOLE), (0, 0.7, APART), (1, 0.2, HEAD), (1, 0.1, APART))
    images = [((0, 1, 2), boxes), ((1,), boxes), ((), boxes), (None, boxes), ((0,), boxes_of())]
    spare = [boxes_of((2, 0.001, HEAD)), *[boxes_of()] * 4]
    chosen = pseudo_boxes(*evaluated(images, spare), dict.fromkeys(CLASSES, 0.5))
    wanted = [[0.9, 0.7, 0.2, 0.001], [0.2], [], [0.9, 0.7], []]
    assert [each.scores.tolist() for each in chosen.detections] == wanted
