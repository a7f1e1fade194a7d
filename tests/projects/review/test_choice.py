from collections import Counter

import numpy as np

from cpe_wsod.review.choice import choose
from detectron2_ext.evaluation.detections import Detections

TAGS = [[0]] * 30 + [[1]] * 5 + [[2]] * 5


def chosen(count, boxed=()):
    detections = [Detections(np.array([[0.0, 0, 9, 9]]), np.ones(1), np.array(tags)) for tags in TAGS]
    is_boxed = [image in boxed for image in range(len(TAGS))]
    return choose(TAGS, detections, is_boxed, count)


def test_rare_classes_get_as_many_images_as_common_ones():
    assert Counter(TAGS[image][0] for image in chosen(9)) == {0: 3, 1: 3, 2: 3}
    assert chosen(9) == chosen(9)


def test_no_image_is_chosen_twice_or_once_it_is_boxed():
    assert sorted(chosen(100, boxed=range(10, 40))) == list(range(10))


def test_images_with_doubtful_boxes_of_their_tags_come_first():
    def detections(score, label):
        return Detections(np.tile([0.0, 0, 9, 9], (4, 1)), np.full(4, score), np.full(4, label))

    images = [detections(0.999, 0)] * 10 + [detections(0.5, 1)] * 10 + [detections(0.5, 0)] * 3
    assert sorted(choose([[0]] * 23, images, [False] * 23, 3)) == [20, 21, 22]
