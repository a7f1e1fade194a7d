import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from cpe_core.models.attention import WatchAttention
from detectron2_ext.builders.pretrained import load_pretrained
from detectron2_ext.utils.errors import InputError
from tests.detectron2_ext.modeling.test_detector import DEVICES, build


def frozen(name, *options):
    return build("MODEL.BACKBONE.NAME", "FrozenTimm", "MODEL.BACKBONE.TIMM_NAME", name, *options)[1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext", "swin_tiny_patch4_window7_224"])
def test_any_kind_of_model_gives_a_map_and_saliency(name, device):
    model = frozen(name, "MODEL.DEVICE", device).train()
    found = model.feature_map(torch.randint(256, (96, 160, 3), dtype=torch.uint8))
    assert found.shape == (model.backbone.channels + 1, 96 // model.stride, 160 // model.stride)
    assert model.frozen and not model.backbone.model.training


def test_the_map_is_timms_own_with_the_files_weights(tmp_path):
    stock = timm.create_model("test_vit", dynamic_img_size=True).eval()
    save_file(stock.state_dict(), path := str(tmp_path / "model.safetensors"))
    model = frozen("test_vit")
    load_pretrained(model, path)
    image = torch.randint(256, (96, 160, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(stock.pretrained_cfg[key]) for key in ("mean", "std"))
    pixels = ((image / 255 - mean) / std).permute(2, 0, 1)[None]
    (expected,) = stock.forward_intermediates(pixels, 1, norm=True, intermediates_only=True)
    torch.testing.assert_close(model.feature_map(image)[:-1].float(), expected[0], atol=3e-3, rtol=0)


@pytest.mark.parametrize("fused", [True, False])
def test_saliency_is_the_class_tokens_attention_with_any_kernel(fused):
    backbone = frozen("test_vit").backbone
    vit, inputs = backbone.model, []
    for block in vit.blocks:
        block.attn.fused_attn = fused
    last = vit.blocks[-1].attn
    vit.cls_token.normal_()
    last.qkv.weight.mul_(4)  # or else attention is nearly flat
    last.register_forward_pre_hook(lambda _, args: inputs.append(args[0][0]))
    saliency = backbone(torch.randn(1, 3, 4 * backbone.stride, 6 * backbone.stride))["map"][0, -1]

    queries, keys, _ = last.qkv(inputs[0]).chunk(3, 1)
    heads = zip(queries[0].chunk(last.num_heads), keys.chunk(last.num_heads, 1), strict=True)
    expected = sum((k @ q / len(q) ** 0.5).softmax(0) for q, k in heads)[vit.num_prefix_tokens :]
    assert expected.std() > 0.1 * expected.mean()
    torch.testing.assert_close(saliency.flatten(), expected / expected.mean(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "mask", [torch.randn(1, 2, 5, 5), torch.ones(5, 5, dtype=torch.bool).triu(2).logical_not()]
)
def test_attention_is_read_with_its_bias_and_scale(mask):
    q, k = torch.randn(2, 1, 2, 5, 4)
    with WatchAttention() as attention:  # with these values, the result is the weights
        weights = F.scaled_dot_product_attention(
            q, k, torch.eye(5).expand(1, 2, 5, 5), attn_mask=mask, scale=0.3
        )
    torch.testing.assert_close(attention.first_row(), weights[:, :, 0])


def test_without_a_class_token_saliency_is_the_norm():
    feature_map = frozen("test_resnet").backbone(torch.randn(1, 3, 64, 96))["map"][0]
    norm = feature_map[:-1].square().sum(0).sqrt()
    torch.testing.assert_close(feature_map[-1], norm / norm.mean())


def test_a_class_token_whose_attention_is_not_read_is_an_error():
    backbone = frozen("test_vit").backbone
    backbone.model.blocks = torch.nn.Sequential()
    with pytest.raises(InputError, match="test_vit has a class token"):
        backbone(torch.randn(1, 3, 64, 96))


def test_an_unknown_name_is_refused():
    with pytest.raises(InputError, match="no model named vit_smol"):
        frozen("vit_smol")
