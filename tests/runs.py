"""Tiny training runs for tests."""

from pathlib import Path

import torch

from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.engine.run import Mode, run

ROOT = Path(__file__).parents[1]
TINY = [
    *("MODEL.DEVICE", "cpu", "MODEL.PRECISION", "fp32", "MODEL.BACKBONE.WEIGHTS", ""),
    *("MODEL.BACKBONE.TIMM_NAME", "test_vit"),
    *("MODEL.VGG.DEPTHS", "1,1,1,1,1", "MODEL.VGG.WIDTHS", "4,4,8,8,8", "MODEL.ROI_BOX_HEAD.FC_DIM", "16"),
    *("INPUT.SIDES_TRAIN", "96,128", "INPUT.SIDES_TEST", "96,128"),
    *("DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN", "40", "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST", "40"),
    *("SOLVER.MAX_ITER", "3", "SOLVER.WARMUP_ITERS", "2"),
]


def train(options, *more, config="voc07.yaml", **mode):
    """Run in this process. Returns the run folder and the scores."""
    cfg = load_config(config, [*options, *map(str, more)], CONFIGS)
    return Path(cfg.OUTPUT_DIR), run(cfg, Mode(**mode))


def weights(folder):
    return torch.load(Path(folder) / "model_final.pth")["model"]


def assert_identical(a, b):
    torch.testing.assert_close(weights(a), weights(b), rtol=0, atol=0)


def contents(folder):
    """The bytes of each file, by its path in the folder."""
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
