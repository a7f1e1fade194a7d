import pytest
import torch

from cpe_core.fit.masks import distinct_masks


@pytest.fixture
def sam_calls(tmp_path, monkeypatch):
    """The side of each image that SAM has seen. A stand-in gives it squares around the points."""
    calls = []

    class Squares(torch.nn.Module):
        def __init__(self, side, dtype):
            super().__init__()
            self.side = side

        def forward(self, image, points):
            calls.append(self.side)
            grid = (torch.arange(64) + 0.5) / 64
            distances = (
                (grid - points[:, :1, None]).abs().maximum((grid[:, None] - points[:, 1:, None]).abs())
            )
            return distinct_masks(100 * (0.12 - distances), torch.ones(len(points)))

    monkeypatch.setenv("CPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("detectron2_ext.engine.mask_source.Segmenter", Squares)
    return calls
