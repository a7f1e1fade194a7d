import pytest
import torch
from safetensors.torch import save_file

from detectron2_ext.builders.pretrained import load_pretrained
from detectron2_ext.utils.errors import InputError
from tests.detectron2_ext.modeling.test_detector import build
from tests.strategies import random_boxes

RANK, WIDTH = "MODEL.ROI_BOX_HEAD.RANK", "MODEL.ROI_BOX_HEAD.FC_DIM"


def pretrained(tmp_path, fc6, fc7):
    tensors = {key: x.contiguous() for key, x in build()[1].backbone.state_dict().items()}
    tensors |= {"classifier.0.weight": fc6, "classifier.0.bias": torch.zeros(len(fc6))}
    tensors |= {"classifier.3.weight": fc7, "classifier.3.bias": torch.rand(len(fc7))}
    save_file(tensors, path := str(tmp_path / "vgg.safetensors"))
    return path


def features(path, *options):
    _, model = build(*options)
    load_pretrained(model, path)
    torch.manual_seed(1)
    return model.box_head(torch.randn(8, 12, 16), random_boxes(30, 96, 128))


def test_layers_with_nothing_to_spare_but_copies_lose_nothing(tmp_path):
    """fc6 has rank 6, and its last 8 units are weaker copies of its first 8. fc7's rows grow weaker."""
    torch.manual_seed(0)
    units = torch.nn.functional.normalize(torch.randn(8, 6) @ torch.randn(6, 8 * 49))
    fc7 = torch.nn.functional.normalize(torch.randn(16, 16)) * torch.linspace(2, 1, 16)[:, None]
    path = pretrained(tmp_path, torch.cat([units, units / 2]), fc7)
    whole, small = features(path), features(path, RANK, 6, WIDTH, 8)
    assert whole[:, :8].std() > 0.3
    torch.testing.assert_close(small, whole[:, :8], rtol=0, atol=0.1)


def test_sizes_that_the_file_cannot_fill_are_refused(tmp_path):
    path = pretrained(tmp_path, torch.randn(16, 8 * 49), torch.randn(16, 16))
    for options in ((RANK, 17), (RANK, 4, WIDTH, 32)):
        with pytest.raises(InputError, match=r"vgg\.safetensors: fc6 has 16 units"):
            features(path, *options)
