"""The meta-architecture under Detectron2's own config, mapper, trainer and evaluator."""

import json
import pickle

import numpy as np
import pytest
import timm
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer
from detectron2.evaluation import COCOEvaluator
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from PIL import Image
from safetensors.torch import save_file

from cpe_core.models.detector import DetectionModel
from cpe_wsod import Detector
from detectron2_ext import add_wsod_config
from detectron2_ext.builders.pretrained import load_pretrained
from detectron2_ext.config.plugins import import_plugin
from detectron2_ext.utils.errors import InputError
from tests.detectron2_ext.modeling.test_detector import build
from tests.processes import private_registry
from tests.runs import ROOT, train, weights
from tests.strategies import random_boxes

RESNET = [
    "MODEL.RESNETS.DEPTH",
    18,
    "MODEL.RESNETS.RES2_OUT_CHANNELS",
    64,
    "MODEL.RESNETS.OUT_FEATURES",
    ["res3"],
]
VGG = ["MODEL.BACKBONE.NAME", "DilatedVGG", "MODEL.VGG.DEPTHS", (1, 1), "MODEL.VGG.WIDTHS", (4, 8)]
VIT = ["MODEL.BACKBONE.NAME", "FrozenTimm", "MODEL.BACKBONE.TIMM_NAME", "test_vit"]
TRAINED = "backbone.res3.0.conv1.weight"


def stock_cfg(*options):
    cfg = get_cfg()
    add_wsod_config(cfg)
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", "MODEL.PRECISION", "fp32", "MODEL.BACKBONE.WEIGHTS", ""])
    cfg.merge_from_list(["MODEL.ROI_HEADS.NUM_CLASSES", 2, "MODEL.ROI_BOX_HEAD.FC_DIM", 16, *options])
    return cfg


def stock_model(*options):
    torch.manual_seed(0)
    return build_model(stock_cfg(*options))


def stock_input(height=60, width=90, **more):
    torch.manual_seed(1)
    proposals = Instances((height, width), proposal_boxes=Boxes(random_boxes(9, height, width)))
    return {
        "image": torch.randint(256, (3, height, width), dtype=torch.uint8),
        "proposals": proposals,
        **more,
    }


@pytest.fixture
def register(tmp_path):
    """Call it to register eight pictures of a red or a blue square, annotated with `box` or its true one."""
    corners, names = [(8 + 8 * i, 40 - 4 * i) for i in range(8)], []
    for i, (x, y) in enumerate(corners):
        pixels = np.zeros((96, 128, 3), np.uint8)
        pixels[y : y + 40, x : x + 40, 2 * (i % 2)] = 255
        Image.fromarray(pixels).save(tmp_path / f"{i}.png")
    boxes = [np.float32([[x, y, x + 40, y + 40]]) for x, y in corners]  # so only the class is left to learn
    content = {"ids": list(range(8)), "boxes": boxes, "objectness_logits": [np.ones(1)] * 8}
    (tmp_path / "proposals.pkl").write_bytes(pickle.dumps(content))

    def add(name, box=None):
        annotations = [
            {
                "id": i + 1,
                "image_id": i,
                "category_id": 1 + i % 2,
                "bbox": box or [x, y, 40, 40],
                "area": 1600,
            }
            | {"iscrowd": 0}
            for i, (x, y) in enumerate(corners)
        ]
        images = [{"id": i, "file_name": f"{i}.png", "height": 96, "width": 128} for i in range(8)]
        categories = [{"id": 1, "name": "red"}, {"id": 2, "name": "blue"}]
        coco = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (tmp_path / f"{name}.json").write_text(json.dumps(coco))
        register_coco_instances(name, {}, str(tmp_path / f"{name}.json"), str(tmp_path))
        names.append(name)

    yield add
    for name in names:
        DatasetCatalog.remove(name)
        MetadataCatalog.remove(name)


def test_the_stock_trainer_learns_from_tags_alone_and_the_stock_evaluator_scores_it(register, tmp_path):
    def fit(name):
        files = (str(tmp_path / "proposals.pkl"),)
        cfg = stock_cfg(
            *RESNET,
            *("WSOD.PLUGINS", ["CPE"], "MODEL.PIXEL_STD", [255.0] * 3, "OUTPUT_DIR", str(tmp_path / name)),
            *("DATASETS.TRAIN", (name,), "DATASETS.PROPOSAL_FILES_TRAIN", files),
            *("DATASETS.TEST", ("squares",), "DATASETS.PROPOSAL_FILES_TEST", files),
            *("INPUT.MIN_SIZE_TRAIN", (48,), "INPUT.MIN_SIZE_TEST", 48, "DATALOADER.NUM_WORKERS", 0),
            *("SOLVER.IMS_PER_BATCH", 2, "SOLVER.MAX_ITER", 30, "SOLVER.WARMUP_ITERS", 0),
            *("SOLVER.BASE_LR", 0.005, "SOLVER.STEPS", ()),
        )
        (tmp_path / name).mkdir()
        torch.manual_seed(0)
        np.random.seed(0)
        trainer = DefaultTrainer(cfg)
        first = trainer.model.state_dict()[TRAINED].clone()
        trainer.train()
        assert not torch.equal(first, trainer.model.state_dict()[TRAINED])
        return cfg, trainer.model

    register("squares")
    register("scrambled", box=[100, 3, 9, 70])
    cfg, model = fit("squares")
    assert type(model).__name__ == "WeakDetector" and isinstance(model, DetectionModel)
    torch.testing.assert_close(fit("scrambled")[1].state_dict(), model.state_dict(), rtol=0, atol=0)
    # The model sees the pictures at half their size, so this also needs its boxes at the original one.
    scores = DefaultTrainer.test(cfg, model, COCOEvaluator("squares", output_dir=str(tmp_path / "coco")))
    assert scores["bbox"]["AP"] > 90


@pytest.mark.parametrize("backbone", [RESNET, VGG, VIT], ids=["resnet", "vgg", "vit"])
def test_detections_are_the_proposals_at_the_requested_size(backbone):
    model, inputs = stock_model(*backbone, "MODEL.ROI_HEADS.NMS_THRESH_TEST", 1.0).eval(), stock_input()
    plain, doubled = (
        output["instances"] for output in model([inputs, inputs | {"height": 120, "width": 180}])
    )
    assert (plain.image_size, doubled.image_size) == ((60, 90), (120, 180))
    assert sorted(plain.pred_classes.tolist()) == [0] * 9 + [1] * 9
    assert torch.equal(
        plain.pred_boxes.tensor.unique(dim=0), inputs["proposals"].proposal_boxes.tensor.unique(dim=0)
    )
    assert torch.equal(doubled.pred_boxes.tensor, 2 * plain.pred_boxes.tensor)


def backbone_input(image, *options):
    model, seen = stock_model(*options).eval(), []
    model.backbone.register_forward_pre_hook(lambda _, args: seen.append(args[0][0, :, 0, 0].tolist()))
    model(
        [
            stock_input(64, 96)
            | {"image": torch.tensor(image, dtype=torch.uint8).view(3, 1, 1).expand(3, 64, 96)}
        ]
    )
    return seen[0]


def test_our_backbones_get_rgb_and_detectron2s_get_the_input_format():
    statistics = ("MODEL.PIXEL_MEAN", [1.0, 2.0, 3.0], "MODEL.PIXEL_STD", [1.0, 2.0, 4.0])
    rgb, image = ("INPUT.FORMAT", "RGB"), [11, 42, 123]
    assert backbone_input(image, *RESNET, *statistics) == [10, 20, 30]
    assert backbone_input(image, *RESNET, *statistics, *rgb) == [10, 20, 30]
    assert backbone_input(image, *VGG, *statistics) == [30, 20, 10]
    assert backbone_input(image, *VGG, *statistics, *rgb) == [10, 20, 30]
    # Left at Detectron2's Caffe statistics, VGG gets ImageNet's. test_vit has a mean and a std of one half.
    imagenet = [(123 - 123.675) / 58.395, (42 - 116.28) / 57.12, (11 - 103.53) / 57.375]
    assert backbone_input(image, *VGG) == pytest.approx(imagenet, abs=1e-5)
    assert backbone_input([0, 0, 255], *VIT) == pytest.approx([1, -1, -1])


def test_our_backbones_load_their_pretrained_weights(tmp_path):
    stock = timm.create_model("test_vit")
    save_file(stock.state_dict(), path := str(tmp_path / "model.safetensors"))
    assert torch.equal(
        stock_model(*VIT, "MODEL.BACKBONE.WEIGHTS", path).backbone.model.pos_embed, stock.pos_embed
    )


def test_what_the_stock_tools_cannot_give_is_refused():
    inputs = stock_input(instances=Instances((60, 90), gt_classes=torch.tensor([1, 1])))
    with pytest.raises(InputError, match="Train it with `cpe train`"):
        stock_model(*VIT, "WSOD.HEAD", "MapContrast")([inputs])
    with pytest.raises(InputError, match=r"a\.jpg has no proposals"):
        stock_model(*VGG)([{"image": inputs["image"], "file_name": "a.jpg"}])
    with pytest.raises(InputError, match="res2, res3, and the detector reads exactly one"):
        stock_model(*RESNET, "MODEL.RESNETS.OUT_FEATURES", ["res2", "res3"])


def test_an_image_without_proposals_adds_nothing_to_the_losses():
    model, inputs = (
        stock_model(*VGG),
        stock_input(instances=Instances((60, 90), gt_classes=torch.tensor([1]))),
    )
    empty = inputs | {"proposals": inputs["proposals"][:0]}
    torch.testing.assert_close(model([empty, inputs]), model([inputs]))
    (loss,) = model([empty]).values()
    assert loss == 0 and loss.requires_grad


def test_our_engine_trains_detectron2s_resnet(options, toy):
    resnet = ["MODEL.BACKBONE.NAME", "build_resnet_backbone", *RESNET]
    folder, _ = train(options, *resnet)
    assert not torch.equal(weights(folder)[TRAINED], build(*resnet)[1].state_dict()[TRAINED])
    stored = json.loads((folder / "eval/val/detections.json").read_text())
    prediction = Detector(folder)(toy["val"].parents[2] / "JPEGImages/val_0000.jpg")
    assert prediction.scores.tolist() == pytest.approx(
        [r["score"] for r in stored if r["image_id"] == "val_0000"]
    )
    with pytest.raises(InputError, match="no weights for a ResNet"):
        train(options, *resnet, "MODEL.BACKBONE.WEIGHTS", "hub", overwrite=True)


@pytest.mark.parametrize(("depth", "channels"), [(18, 64), (50, 256)])
def test_a_timm_resnets_weights_give_its_features(depth, channels, tmp_path):
    stock = timm.create_model(f"resnet{depth}", zero_init_last=False).eval()
    for module in stock.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_mean.normal_(std=0.1)
    save_file(stock.state_dict(), path := str(tmp_path / "model.safetensors"))
    resnet = ["MODEL.BACKBONE.NAME", "build_resnet_backbone", *RESNET, "MODEL.RESNETS.DEPTH", depth]
    resnet += ["MODEL.RESNETS.RES2_OUT_CHANNELS", channels]
    _, model = build(*resnet, "MODEL.RESNETS.STRIDE_IN_1X1", False)
    load_pretrained(model, path)
    images = torch.randn(1, 3, 32, 32)
    expected = stock.forward_intermediates(images, [2], intermediates_only=True)[0]
    torch.testing.assert_close(model.backbone(images)["res3"], expected, rtol=1e-3, atol=1e-3)
    if depth == 50:
        with pytest.raises(InputError, match="STRIDE_IN_1X1 False"):
            load_pretrained(build(*resnet)[1], path)


def test_a_second_view_is_the_mirror_image_and_after_step_is_refused():
    with private_registry():
        for file in ("projects/example/consistency.py", "tests/stateful.py"):
            import_plugin(str(ROOT / file))
        timm_net = ["MODEL.BACKBONE.NAME", "TrainableTimm", "MODEL.BACKBONE.TIMM_NAME", "test_resnet"]
        model, bags = stock_model(*timm_net, "WSOD.HEAD", "Consistency", "SOLVER.MAX_ITER", 9), []
        model.head.register_forward_pre_hook(lambda _, args: bags.append(args[0]))
        tags = Instances((64, 96), gt_classes=torch.tensor([1]))
        inputs = stock_input(64, 96, instances=tags, image_id=5)
        with EventStorage(7):
            assert model([inputs])["consistency"].requires_grad
        (bag,) = bags
        assert (bag.image_id, bag.iteration, bag.max_iter, bag.second.flipped) == ("5", 7, 9, True)
        torch.testing.assert_close(bag.second.boxes[:, [2, 0]], 96 - bag.boxes[:, [0, 2]])
        mirrored = model.feature_map(inputs["image"].flip(0, 2).permute(1, 2, 0))  # and from BGR
        torch.testing.assert_close(bag.second.feature_map, mirrored)
        with pytest.raises(InputError, match="Bank has an after_step"):
            stock_model(*VGG, "WSOD.PLUGINS", ["Bank"])([inputs])
