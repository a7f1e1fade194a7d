"""Tiny fits of the default recipe."""

import torch

import cpe_wsod
from tests.tiny_fit import TINY_FIT_OPTIONS

OPTIONS = TINY_FIT_OPTIONS | {"SOLVER.MIN_ITER": 4, "SOLVER.CHECKPOINT_PERIOD": 2, "MODEL.PRECISION": "fp32"}


def fit(dataset, run, boxes=None, **more):
    cpe_wsod.fit(dataset, run, boxes=boxes, options=OPTIONS | more)
    return run


def pseudo_boxes(run):
    return torch.load(run / "model_final.pth")["pseudo_boxes"]
