"""Candidate masks on painted feature maps."""

import torch
import torch.nn.functional as F

from cpe_core.fit.candidates import describe
from cpe_core.fit.masks import Masks

SIDE = 24  # of the masks and of the feature map


def image(things, masks, tags=(0,)):
    """`things` are (box, channel, class probability), and `masks` are boxes, on a background of channel 0."""
    features, probs = F.one_hot(torch.zeros(SIDE, SIDE).long(), 8).float(), torch.zeros(SIDE, SIDE, len(tags))
    for (x1, y1, x2, y2), channel, probability in things:
        features[y1:y2, x1:x2], probs[y1:y2, x1:x2] = torch.eye(8)[channel], probability
    pixels = torch.zeros(len(masks), SIDE, SIDE, dtype=torch.bool)
    for mask, (x1, y1, x2, y2) in zip(pixels, masks, strict=True):
        mask[y1:y2, x1:x2] = True
    sure = torch.ones(len(masks))
    return describe(
        Masks(pixels, torch.tensor(masks) / SIDE, sure, sure), features, probs, torch.tensor(tags).long()
    )
