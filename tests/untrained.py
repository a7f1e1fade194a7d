"""A run folder with random weights, for tests and benchmarks that need no training."""

from cpe_wsod import CONFIGS
from detectron2_ext import runs
from detectron2_ext.config import load_config
from detectron2_ext.engine import checkpoints
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.run_folder import save_config


def untrained_run(folder, *options, config="fit.yaml"):
    """It has three classes, and no thresholds."""
    cfg = load_config(config, list(map(str, options)), CONFIGS).clone()
    cfg.DATASETS.update(CLASSES=("a", "b", "c"), CATEGORY_IDS=(1, 2, 3))
    save_config(cfg, folder)
    checkpoints.save(folder / runs.FINAL, build_model(cfg))
    return folder
