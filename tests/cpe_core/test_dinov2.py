"""Our DINOv2 against timm's, and its CPU kernels against plain torch."""

import copy
import platform
import sys

import pytest
import timm
import torch

from cpe_core.cpu import attention
from cpe_core.cpu.vector_code import WORD, Kernel
from cpe_core.models import dinov2, packed_dinov2
from cpe_core.models.timm_backbone import FrozenTimm

NAMES = ["vit_small_patch14_dinov2", "vit_small_patch14_reg4_dinov2.lvd142m"]
needs_kernel = pytest.mark.skipif(not attention.is_supported(), reason="needs Linux and AVX-512 BF16")


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.fixture(params=NAMES)
def pair(request, monkeypatch):
    """A backbone of two blocks in which every weight matters, and the same around timm's model."""
    name = request.param
    monkeypatch.setitem(dinov2.SHAPES, name, dinov2.SHAPES[name]._replace(depth=2))
    torch.manual_seed(0)
    ours = FrozenTimm(name)
    for weight in ours.parameters():
        weight.add_(torch.randn_like(weight) * (0.3 if weight.ndim == 1 else 0.04))
    theirs = copy.deepcopy(ours)
    theirs.model = timm.create_model(name, num_classes=0, dynamic_img_size=True, depth=2).eval()
    theirs.requires_grad_(False).load_state_dict(ours.state_dict())
    return ours, theirs


@pytest.mark.parametrize("name", [name for name in dinov2.SHAPES if "." in name])
def test_the_weights_have_timms_names_shapes_and_order(name):
    with torch.device("meta"):
        ours, theirs = FrozenTimm(name, initialise=False), timm.create_model(name, num_classes=0)
    shapes = [[(key, x.shape) for key, x in model.state_dict().items()] for model in (ours.model, theirs)]
    assert shapes[0] == shapes[1] and ours.model.blocks[0].attn.num_heads == theirs.blocks[0].attn.num_heads
    assert ours.pixel_statistics == tuple(
        [255 * x for x in theirs.pretrained_cfg[k]] for k in ("mean", "std")
    )


@pytest.mark.parametrize("packed", [True, False])
def test_float32_gives_timms_features_and_saliency(pair, packed, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", packed)
    monkeypatch.setattr(packed_dinov2, "ATTENTION_BYTES", 1000)
    for size in ((42, 98), (98, 42), (14, 14)):
        images = torch.randn(2, 3, *size)
        ours, theirs = (backbone(images)["map"] for backbone in pair)
        torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("kernel", [pytest.param(True, marks=needs_kernel), False])
def test_bfloat16_is_as_near_to_float32_as_timm_is(pair, kernel, monkeypatch):
    monkeypatch.setattr(attention, "is_supported", lambda: kernel)
    images = torch.randn(1, 3, 98, 154).contiguous(memory_format=torch.channels_last)
    exact = pair[1](images)["map"]
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = (backbone(images)["map"] for backbone in pair)
    for channels in (slice(-1), -1):  # the features, and saliency
        assert (
            0
            < error(ours[:, channels], exact[:, channels])
            < 1.5 * error(theirs[:, channels], exact[:, channels])
        )


def test_packed_weights_follow_the_model_and_its_copies(pair):
    images, (ours, theirs) = torch.randn(1, 3, 28, 42), pair
    before, twin = ours(images)["map"], copy.deepcopy(ours)
    theirs.model.blocks[0].mlp.fc2.weight.neg_()
    theirs.model.pos_embed.neg_()
    ours.load_state_dict(theirs.state_dict())
    assert (
        error(ours(images)["map"], theirs(images)["map"]) < 1e-4 < 0.1 < error(before, theirs(images)["map"])
    )
    assert torch.equal(twin(images)["map"], before)


@needs_kernel
@pytest.mark.parametrize("scale", [0.0, 0.5, 6.0])  # flat, usual, and with logits in the hundreds
@pytest.mark.parametrize(("tokens", "heads"), [(1, 1), (2, 3), (7, 2), (63, 1), (64, 2), (65, 3), (201, 2)])
def test_the_attention_kernel_is_exact_but_for_rounding(tokens, heads, scale):
    qkv = torch.randn(tokens, 3, heads, 64, generator=torch.Generator().manual_seed(tokens))
    qkv[:, :2] *= scale
    queries, keys, values = qkv.bfloat16().double().permute(1, 2, 0, 3)
    expected = ((queries @ keys.mT).softmax(2) @ values).transpose(0, 1)
    torch.testing.assert_close(attention.attend(qkv.bfloat16()).double(), expected, atol=0.012, rtol=0.008)


@needs_kernel
def test_the_kernel_is_the_same_on_any_threads_and_checks_its_input():
    qkv, threads, results = torch.randn(150, 3, 3, 64).bfloat16(), torch.get_num_threads(), []
    for count in (3, 1, threads):
        torch.set_num_threads(count)
        results.append(attention.attend(qkv))
    assert torch.equal(results[0], results[1])
    qkv[5, 1, 0, 0] = torch.nan
    assert attention.attend(qkv).isnan().all((0, 2)).tolist() == [True, False, False]
    for wrong in (qkv.float(), qkv[..., :32], qkv[:, :2]):
        with pytest.raises(ValueError, match="bfloat16"):
            attention.attend(wrong)


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86")
def test_kernels_compile_and_run_on_torchs_threads_without_avx512(monkeypatch):
    """It guards what the kernel uses of torch and LLVM, on CPUs where the tests above are skipped."""
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    assert attention.is_supported.__wrapped__() != torch.cpu._is_amx_tile_supported()
    assert len(attention.kernels()) == 2

    def write_own_number(code, task, address):
        code.write(code.at(code.words_at(address), task), code.trunc(task, WORD))

    numbers = torch.full((9,), -1, dtype=torch.int32)
    Kernel(write_own_number, 1)(len(numbers), numbers.data_ptr())
    assert numbers.tolist() == list(range(9))
