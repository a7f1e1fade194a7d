"""timm's models as trainable backbones, and a backbone from a plug-in file."""

import sys

import pytest
import timm
import torch
from safetensors.torch import save_file

from cpe_core.contract import ContractError, check_part
from cpe_core.parts import PARTS
from cpe_wsod import Detector
from detectron2_ext.builders.pretrained import load_pretrained
from detectron2_ext.config import load_run_config
from detectron2_ext.engine.build import build_model
from detectron2_ext.utils.errors import InputError
from tests.detectron2_ext.engine.test_hooks import TAGGER
from tests.detectron2_ext.modeling.test_detector import build
from tests.processes import private_registry
from tests.projects.test_example import documented
from tests.runs import train, weights


def named(name):
    return ["MODEL.BACKBONE.NAME", "TrainableTimm", "MODEL.BACKBONE.TIMM_NAME", name]


@pytest.mark.parametrize(
    ("name", "stride"), [("test_vit", 0), ("test_resnet", 0), ("test_resnet", 8), ("test_convnext", 16)]
)
def test_the_map_is_timms_with_the_files_weights_and_pixel_statistics(name, stride, tmp_path):
    options = {"dynamic_img_size": True} if "vit" in name else {"output_stride": stride or 32}
    stock = timm.create_model(name, **options).eval()
    save_file(stock.state_dict(), path := str(tmp_path / "model.safetensors"))
    _, model = build(*named(name), "MODEL.BACKBONE.OUTPUT_STRIDE", stride)
    load_pretrained(model, path)
    image = torch.randint(256, (96, 160, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(stock.pretrained_cfg[key]) for key in ("mean", "std"))
    pixels = ((image / 255 - mean) / std).permute(2, 0, 1)[None]
    (expected,) = stock.forward_intermediates(pixels, 1, norm=True, intermediates_only=True)
    assert expected.shape == (1, model.channels, 96 // model.stride, 160 // model.stride)
    torch.testing.assert_close(model.train().feature_map(image), expected[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "frozen"),
    [
        ("test_resnet", ("conv1.", "layer1.")),
        ("test_vit", ("cls_token", "pos_embed", "patch_embed.", "blocks.0.")),
    ],
)
def test_all_but_the_first_groups_and_the_batch_norms_train(name, frozen, options):
    options = [*options, *named(name), "DATASETS.TEST", "()", "SOLVER.WEIGHT_DECAY", "0"]
    folder, _ = train(options, "SOLVER.BASE_LR", 0.1, "SOLVER.OPTIMIZER", "AdamW")
    first, last = build(*named(name))[1].backbone.model.state_dict(), weights(folder)
    norms = tuple(key.removesuffix("running_var") for key in first if key.endswith("running_var"))
    if norms:  # timm starts a block's last batch norm at zero, which keeps gradients from its convolutions
        first = {key: x for key, x in first.items() if "downsample" in key or key.startswith(frozen + norms)}
    same = {key for key, x in first.items() if torch.equal(x, last[f"backbone.model.{key}"])}
    assert same == {key for key in first if key.startswith(frozen + norms)} != set(first)


def test_weights_of_a_deeper_model_are_refused(tmp_path):
    save_file(timm.create_model("test_vit", depth=7).state_dict(), path := str(tmp_path / "a.safetensors"))
    with pytest.raises(InputError, match=r"unused: model\.blocks\.6"):
        load_pretrained(build(*named("test_vit"))[1], path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (named("vit_smol"), "no model named vit_smol"),
        ([*named("test_vit"), "MODEL.BACKBONE.OUTPUT_STRIDE", 8], "cannot run test_vit at stride 8"),
        ([*named("test_resnet"), "MODEL.BACKBONE.OUTPUT_STRIDE", 7], "cannot run test_resnet at stride 7"),
        ([*named("test_vit"), "MODEL.PIXEL_MEAN", "[1, 2, 3]"], "PIXEL_MEAN has no effect"),
        (["MODEL.BACKBONE.OUTPUT_STRIDE", 8], "OUTPUT_STRIDE has no effect"),
    ],
)
def test_a_wrong_setting_is_named(options, message):
    with pytest.raises(InputError, match=message):
        build(*options)


@pytest.fixture
def small_net(tmp_path):
    """The options that use the backbone which docs/extending.md shows."""
    (tmp_path / "small_net.py").write_text(documented("SmallNet"))
    with private_registry():
        yield ["IMPORTS", str(tmp_path / "small_net.py"), "MODEL.BACKBONE.NAME", "SmallNet"]


def test_a_plug_ins_backbone_trains_from_its_file_and_detects(small_net, options, tmp_path):
    small_net += ["WSOD.SMALLNET.WIDTH", "6", "MODEL.BACKBONE.FREEZE_AT", "1"]
    start = {name: torch.rand_like(x) / 9 for name, x in build(*small_net)[1].backbone.state_dict().items()}
    save_file({name: x.contiguous() for name, x in start.items()}, path := tmp_path / "start.safetensors")
    folder, _ = train([*options, *small_net], "MODEL.BACKBONE.WEIGHTS", path, "DATASETS.TEST", "()")
    detector = Detector(folder, trust_code=True)
    trained = detector.model.backbone.state_dict()
    assert [torch.equal(start[name], x) for name, x in trained.items()] == [True] * 2 + [False] * 4
    assert len(detector(torch.zeros(64, 64, 3, dtype=torch.uint8).numpy(), [[0, 0, 30, 30]]).boxes)


def test_a_plug_ins_backbone_is_checked_and_never_cached(small_net, options):
    assert not build(*small_net, "MODEL.BACKBONE.FREEZE_AT", 3)[1].frozen
    check_part(PARTS["SmallNet"], width=4)

    class Mislabelled(PARTS["SmallNet"]):
        def forward(self, images):
            return super().forward(images[:, :, ::2])

    with pytest.raises(ContractError, match=r"the map is \[1, 4, 2, 6\], and must be \[1, 4, 4, 6\]"):
        check_part(Mislabelled, width=4)
    with pytest.raises(InputError, match="SmallNet has no split_pretrained"):
        train([*options, *small_net], "MODEL.BACKBONE.WEIGHTS", "hub")
    with pytest.raises(InputError, match=r"SmallNet is not in MODEL\.BACKBONE\.NAME"):
        build(*small_net[:2], "WSOD.SMALLNET.WIDTH", 6)


@pytest.mark.parametrize("plug_in", [True, False])
def test_a_backbone_trains_without_detectron2(plug_in, small_net, options, tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("detectron2.", "detectron2_ext.modeling"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "detectron2", None)
    options = [*options, *(small_net if plug_in else named("test_vit")), "DATASETS.TRAIN_IMAGES", "4"]
    with pytest.raises(InputError, match="MapContrast head fits its class maps once"):
        train(options, "OUTPUT_DIR", tmp_path / "refused", config="fit_no_masks.yaml")
    (tmp_path / "tagger.py").write_text(TAGGER)
    options += ["IMPORTS", str(tmp_path / "tagger.py"), "WSOD.HEAD", "Tagger", "SOLVER.WEIGHT_DECAY", "0"]
    folder, _ = train(options, "DATASETS.TEST", "()", config="fit_no_masks.yaml")
    first = build_model(load_run_config(folder, trust_code=True)).backbone.state_dict()
    assert any(not torch.equal(x, weights(folder)[f"backbone.{name}"]) for name, x in first.items())
