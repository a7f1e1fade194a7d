from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch._subclasses import FakeTensor, FakeTensorMode

from cpe_wsod import CONFIGS
from detectron2_ext.builders.pretrained import load_pretrained
from detectron2_ext.config import load_config
from detectron2_ext.data.dataset import Record
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.mapper import Mapper
from detectron2_ext.utils.errors import InputError
from tests.runs import TINY
from tests.strategies import random_boxes

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def build(*options):
    cfg = load_config("voc07.yaml", [*TINY, "DATASETS.CLASSES", "[a, b, c]", *options], CONFIGS)
    return cfg, build_model(cfg)


def sample(cfg, model, training, height=90, width=120, tags=(1,), seed=0):
    torch.manual_seed(seed)
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    record = Record(0, "", "", tags, width, height)
    return Mapper(cfg, model, training)(record, random_boxes(20, height, width).numpy(), seed, pixels)


def test_a_plug_in_leaves_the_other_starting_weights_as_they_are():
    plain, with_cpe = (build("WSOD.PLUGINS", names)[1].state_dict() for names in ("[]", "[CPE]"))
    assert plain.keys() < with_cpe.keys()
    assert all(torch.equal(plain[name], with_cpe[name]) for name in plain)


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_is_the_mean_of_its_images(device):
    cfg, model = build("MODEL.DEVICE", device)
    batch = [
        sample(cfg, model, True),
        sample(cfg, model, True, 200, 70, (0, 2), 1),
        sample(cfg, model, True, tags=()),
    ]
    together, alone = model(batch), [model([one]) for one in batch]
    torch.testing.assert_close(
        together, {name: sum(losses[name] for losses in alone) / 3 for name in together}
    )


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_and_the_stock_pooler_give_the_same_losses(device):
    results = []
    for more in ((), ("MODEL.ROI_BOX_HEAD.POOLER_TYPE", "ROIPool"), ("MODEL.PRECISION", "bf16")):
        cfg, model = build("MODEL.DEVICE", device, *more)
        results.append(model([sample(cfg, model, True)]))
        sum(results[-1].values()).backward()
        assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    torch.testing.assert_close(results[1], results[0])
    torch.testing.assert_close(results[2]["loss_image"], results[0]["loss_image"], rtol=0.03, atol=0)


def test_scores_are_the_mean_over_ten_views_of_the_same_rows():
    cfg, model = build("INPUT.SIDES_TEST", "64,80,96,112,128")
    whole = sample(cfg, model.eval(), False)
    assert len({(view.size, view.flip) for view in whole.views}) == 10
    views = zip(whole.views, whole.images, strict=True)
    each = [model.score(replace(whole, views=[view], images=[image]))[1] for view, image in views]
    boxes, scores = model.score(whole)
    assert torch.equal(boxes, whole.proposals)
    torch.testing.assert_close(scores, torch.stack(each).mean(0))


def test_the_papers_backbone_has_stride_8_and_two_frozen_blocks():
    _, model = build("MODEL.VGG.DEPTHS", "2,2,3,3,3")
    convs = [(i, m) for i, m in enumerate(model.backbone.features) if isinstance(m, torch.nn.Conv2d)]
    stock = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    assert [i for i, _ in convs] == [i for i, m in enumerate(stock) if isinstance(m, torch.nn.Conv2d)]
    assert [m.dilation[0] for _, m in convs] == [1] * 10 + [2] * 3
    assert [m.weight.requires_grad for _, m in convs] == [False] * 4 + [True] * 9
    assert model.feature_map(torch.zeros(96, 128, 3, dtype=torch.uint8)).shape == (8, 12, 16)


@pytest.mark.parametrize("names", [("pre_logits.fc1", "pre_logits.fc2"), ("classifier.0", "classifier.3")])
def test_pretrained_fc6_and_fc7_see_the_layout_they_were_trained_on(names, tmp_path):
    _, model = build()
    fcs = torch.nn.Linear(8 * 49, 16), torch.nn.Linear(16, 16)
    tensors = {key: tensor.contiguous() for key, tensor in model.backbone.state_dict().items()}
    tensors |= {
        f"{name}.{key}": t for name, fc in zip(names, fcs, strict=True) for key, t in fc.state_dict().items()
    }
    save_file(tensors, path := str(tmp_path / "vgg.safetensors"))
    load_pretrained(model, path)
    feature_map, boxes = torch.randn(8, 12, 16), random_boxes(5, 96, 128)
    pooled = torchvision.ops.roi_pool(feature_map[None], [boxes], 7, 1 / 8).flatten(1)
    torch.testing.assert_close(model.box_head(feature_map, boxes), fcs[1](fcs[0](pooled).relu()).relu())

    save_file({key: t for key, t in tensors.items() if not key.startswith(names[1])}, path)
    with pytest.raises(InputError, match=r"vgg\.safetensors does not fit"):
        load_pretrained(model, path)


def test_a_training_step_reads_no_value_back_from_the_device():
    """Fake tensors have shapes and no values, so whatever would wait for a GPU raises."""
    cfg, model = build("MODEL.ROI_BOX_HEAD.POOLER_TYPE", "ROIPool")
    one = sample(cfg, model, True, tags=(0, 2))
    with FakeTensorMode(allow_non_fake_inputs=True):
        losses = model([one])
        sum(losses.values()).backward()
    assert len(losses) == 5 and all(isinstance(loss, FakeTensor) for loss in losses.values())


def test_only_training_draws_among_the_proposals():
    cfg, model = build("DATASETS.PROPOSALS_DRAWN", 5)
    record, pixels = Record(0, "", "", (1,), 120, 90), np.zeros((90, 120, 3), np.uint8)
    proposals = np.array([[10 * i, 0, 10 * i + 30, 40 + 5 * i] for i in range(9)])
    drawn = [Mapper(cfg, model, True)(record, proposals, draw, pixels).proposals for draw in range(20)]
    assert all(len(boxes.unique(dim=0)) == 5 for boxes in drawn)
    assert torch.cat(drawn).unique(dim=0).tolist() == proposals.tolist()
    assert Mapper(cfg, model, False)(record, proposals, 0, pixels).proposals.tolist() == proposals.tolist()
