import pytest
import timm
import torch
from safetensors.torch import save_file

from detectron2_ext.errors import InputError
from tests.detectron2_ext.modeling.test_detector import DEVICES, build


def frozen(name, *options):
    return build("MODEL.BACKBONE.NAME", "FrozenTimm", "MODEL.BACKBONE.TIMM_NAME", name, *options)[1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext", "swin_tiny_patch4_window7_224"])
def test_any_kind_of_model_gives_a_map_and_saliency(name, device):
    model = frozen(name, "MODEL.DEVICE", device).train()
    found = model.feature_map(torch.randint(256, (96, 160, 3), dtype=torch.uint8))
    assert found.shape == (model.backbone.channels + 1, 96 // model.stride, 160 // model.stride)
    assert found[-1].float().mean().item() == pytest.approx(1, abs=0.1)
    assert model.frozen and not model.backbone.model.training


def test_the_map_is_timms_own_with_the_files_weights(tmp_path):
    stock = timm.create_model("test_vit", dynamic_img_size=True).eval()
    save_file(stock.state_dict(), path := str(tmp_path / "model.safetensors"))
    model = frozen("test_vit")
    model.load_pretrained(path)
    image = torch.randint(256, (96, 160, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(stock.pretrained_cfg[key]) for key in ("mean", "std"))
    pixels = ((image / 255 - mean) / std).permute(2, 0, 1)[None]
    (expected,) = stock.forward_intermediates(pixels, 1, norm=True, intermediates_only=True)
    torch.testing.assert_close(model.feature_map(image)[:-1].float(), expected[0], atol=3e-3, rtol=0)


def test_an_unknown_name_is_refused():
    with pytest.raises(InputError, match="no model named vit_smol"):
        frozen("vit_smol")
