"""`Detector.class_maps` and `Detector.contrast` for the heads of `cpe fit`."""

import numpy as np
import pytest
import torch

from cpe_core.fit.class_maps import ClassMaps
from cpe_wsod import Detector, InputError
from tests.untrained import untrained_run

IMAGE = np.zeros((240, 320, 3), np.uint8)


@pytest.fixture(params=["fit.yaml", "fit_no_masks.yaml"])
def detector(request, tmp_path):
    options = ("MODEL.BACKBONE.TIMM_NAME", "test_vit", "INPUT.SIDES_TEST", 160)
    return Detector(untrained_run(tmp_path, *options, config=request.param))


def test_the_contrast_is_that_of_the_class_maps_in_the_images_frame(detector, monkeypatch):
    assert detector.class_maps(IMAGE).shape == (8, 10, 3)
    probs = torch.zeros(8, 10, 3)
    probs[2:6, 2:8, 1] = 1  # an object of the second class, at x 64 to 256 and y 60 to 180
    monkeypatch.setattr(ClassMaps, "probabilities", lambda *_: (probs, probs[..., 1:2]))
    assert np.array_equal(detector.class_maps(IMAGE), probs)
    whole, left_half = contrast = detector.contrast(IMAGE, [[64, 60, 256, 180], [64, 60, 160, 180]])
    assert contrast.shape == (2, 4, 3) and contrast.dtype == np.float32
    assert (whole[:, 1] > 0.9).all() and (left_half[:, 1] > 0.5).tolist() == [True, False, True, True]


def test_no_boxes_and_bad_boxes(detector):
    assert detector.contrast(IMAGE, np.zeros((0, 4))).shape == (0, 4, 3)
    with pytest.raises(InputError, match="box 1 has no area"):
        detector.contrast(IMAGE, [[0, 0, 9, 9], [400, 0, 500, 9]])
    with pytest.raises(InputError, match=r"shape \[4\]"):
        detector.contrast(IMAGE, [0, 0, 9, 9])
