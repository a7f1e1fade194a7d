"""Random inputs that several test files share."""

import torch
from hypothesis import strategies as st

from cpe_core.parts import Bag

seeds = st.integers(0, 2**31)


def random_boxes(count, height, width, smallest=4.0):
    size = torch.tensor([width, height])
    sides = smallest + torch.rand(count, 2) * (size - smallest)
    corner = torch.rand(count, 2) * (size - sides)
    return torch.cat([corner, corner + sides], 1)


def random_bag(count=12, tags=(0, 2), classes=4, height=96, width=128, features=6, channels=5):
    labels = None if tags is None else torch.tensor([float(c in tags) for c in range(classes)])
    feature_map = torch.randn(channels, height // 8, width // 8)
    boxes = random_boxes(count, height, width)
    return Bag(boxes, torch.randn(count, features), feature_map, 8, (height, width), labels)
