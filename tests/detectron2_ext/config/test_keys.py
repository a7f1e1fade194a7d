"""The table of keys, the components' options, and when a config needs Detectron2."""

import inspect
import re
import subprocess
import sys

import pytest

import detectron2_ext.modeling  # noqa: F401 (both register built-in components)
from cpe_core.options import defaults
from cpe_core.parts import PARTS
from cpe_wsod import CONFIGS
from detectron2_ext.config import dump_config, load_config, load_run_config
from detectron2_ext.engine.run import Mode, run
from detectron2_ext.utils.errors import InputError


def run_python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_table_loads_without_torch():
    run_python("import sys; from detectron2_ext.config.keys import KEYS; assert 'torch' not in sys.modules")


def test_a_fit_and_its_detector_leave_an_installed_detectron2_alone(options, tmp_path):
    code = """if True:
        import sys, numpy
        from cpe_wsod import Detector
        from tests.runs import train
        folder, _ = train(sys.argv[1:], config="fit_no_masks.yaml")
        Detector(folder)(numpy.zeros((64, 64, 3), "uint8"), [[0, 0, 30, 30]])
        assert not {"detectron2", "fvcore", "detectron2_ext.modeling"} & sys.modules.keys()
    """
    run_python(code, *options, "DATASETS.TRAIN_IMAGES", 4, "DATASETS.TEST", "")


@pytest.mark.parametrize(
    ("config", "more", "reason"),
    [
        ("voc07.yaml", [], "NAME is DilatedVGG"),
        ("fit.yaml", ["MODEL.ROI_BOX_HEAD.NUM_FC", "1"], "NUM_FC is 1"),
    ],
)
def test_a_config_that_needs_detectron2_says_how_to_get_it(config, more, reason, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("detectron2.", "detectron2_ext.modeling"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "detectron2", None)
    with pytest.raises(InputError, match=f"needs Detectron2, since .*{reason}.*make env"):
        load_config(config, more, CONFIGS)
    assert load_config("fit.yaml", [], CONFIGS).MODEL.META_ARCHITECTURE == "WeakDetector"


def test_a_stored_fit_may_hold_keys_of_detectron2s(tmp_path):
    stored = dump_config(load_config("fit.yaml", ["SEED", 5], CONFIGS))
    (tmp_path / "config.yaml").write_text(f"{stored}CUDNN_BENCHMARK: true\n")
    assert load_run_config(tmp_path).SEED == 5


def test_a_run_leaves_its_config_as_it_was(options):
    cfg = load_config("voc07.yaml", [*options, "SOLVER.EPOCHS", 0.1], CONFIGS)
    before = cfg.clone()
    run(cfg, Mode())
    run(cfg, Mode(eval_only=True))
    assert cfg == before


@pytest.mark.parametrize("name", sorted(PARTS))
def test_a_components_docstring_explains_each_option(name):
    explained = re.findall(r"^    (\w+): ", inspect.getdoc(PARTS[name]), re.MULTILINE)
    assert set(defaults(PARTS[name])) <= set(explained)
