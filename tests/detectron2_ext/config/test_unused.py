"""Settings without effect are refused, where the user gave them directly."""

import re
import shutil

import pytest

from cpe_wsod import CONFIGS
from detectron2_ext.config import dump_config, load_config
from detectron2_ext.utils.errors import InputError
from tests.runs import TINY


@pytest.mark.parametrize(
    ("config", "key", "value", "works_in"),
    [
        ("methods/oicr", "WSOD.CPE.T", "2", "voc07"),
        ("voc07", "WSOD.PCL.GROUPS", "2", "methods/pcl"),
        ("fit", "WSOD.MIL.STAGES", "1", "voc07"),
        ("methods/retrain", "WSOD.MINER", "PCL", "voc07"),
        ("methods/wsddn", "WSOD.OICR.IGNORE_IOU", "0", "voc07"),
        ("ablations/base", "WSOD.CPE.LOSS_WEIGHT", "2", "voc07"),
        ("fit", "MODEL.BACKBONE.FREEZE_AT", "0", "voc07"),
        ("fit", "MODEL.PIXEL_MEAN", "1,2,3", "voc07"),
        ("fit", "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION", "5", "voc07"),
        ("fit", "MODEL.ROI_BOX_HEAD.RANK", "5", "voc07"),
        ("fit", "SOLVER.MOMENTUM", "0.5", "voc07"),
        ("fit", "SOLVER.STEPS", "5", "voc07"),
        ("voc07", "SOLVER.MIN_ITER", "5", "fit"),
        ("voc07", "MODEL.RESNETS.DEPTH", "101", None),
        ("voc07", "MODEL.MASK_ON", "true", None),
        ("voc07", "CUDNN_BENCHMARK", "true", None),
    ],
)
def test_a_setting_without_effect_is_refused(config, key, value, works_in, tmp_path):
    with pytest.raises(InputError, match=f"command line: {re.escape(key)} has no effect, since"):
        load_config(f"{config}.yaml", [key, value], CONFIGS)
    (tmp_path / "mine.yaml").write_text(f"_BASE_: {config}.yaml\n{key}: {value}")
    with pytest.raises(InputError, match=rf"mine\.yaml: {re.escape(key)} has no effect"):
        load_config(tmp_path / "mine.yaml", [], CONFIGS)
    if works_in:
        load_config(f"{works_in}.yaml", [key, value], CONFIGS)


def test_what_a_later_setting_switches_off_may_stay(tmp_path):
    (tmp_path / "mine.yaml").write_text("_BASE_: voc07.yaml\nWSOD: {CPE: {T: 2}}")
    (tmp_path / "child.yaml").write_text("_BASE_: mine.yaml\nWSOD: {PLUGINS: []}")
    for file, options in (
        (tmp_path / "child.yaml", []),
        (tmp_path / "mine.yaml", ["WSOD.PLUGINS", "[]"]),
        ("voc07.yaml", ["WSOD.CPE.T", "2", "WSOD.PLUGINS", "[]"]),
    ):
        assert load_config(file, options, CONFIGS).WSOD.PLUGINS == ()
    (tmp_path / "both.yaml").write_text("WSOD: {CPE: {T: 2}, PLUGINS: []}")
    with pytest.raises(InputError, match="has no effect"):
        load_config(tmp_path / "both.yaml")


@pytest.mark.parametrize("name", ["fit.yaml", "voc07_cpu.yaml"])
def test_a_copy_of_a_packaged_config_and_its_run_load_with_size_keys(name, tmp_path):
    cfg = load_config(shutil.copy(CONFIGS / name, tmp_path), [*TINY, "OUTPUT_DIR", str(tmp_path)], CONFIGS)
    (tmp_path / "config.yaml").write_text(dump_config(cfg))
    assert dump_config(load_config(tmp_path / "config.yaml")) == dump_config(cfg)


def test_a_backbone_from_a_plugin_may_read_detectron2s_keys(monkeypatch):
    from detectron2.modeling import BACKBONE_REGISTRY

    monkeypatch.setitem(BACKBONE_REGISTRY._obj_map, "Mine", lambda cfg, shape: None)
    cfg = load_config("voc07.yaml", ["MODEL.BACKBONE.NAME", "Mine", "MODEL.RESNETS.DEPTH", "101"], CONFIGS)
    assert cfg.MODEL.RESNETS.DEPTH == 101
