"""Values that have the right type and still cannot work."""

import re
from functools import reduce
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY

from ..data.limits import MAX_PROPOSALS
from ..utils.errors import InputError

CHOICES = {
    "INPUT.RANDOM_FLIP": ("horizontal", "none"),
    "MODEL.PRECISION": ("auto", "bf16", "fp32"),
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": ("auto", "ROIPool", "ROIAlign", "ROIAlignV2"),
    "SOLVER.OPTIMIZER": ("SGD", "AdamW"),
    "SOLVER.LR_SCHEDULER_NAME": ("WarmupMultiStepLR", "WarmupCosineLR"),
}
POSITIVE = (
    *("LOG_PERIOD", "INPUT.SIDES_TRAIN", "INPUT.SIDES_TEST", "TEST.DETECTIONS_PER_IMAGE"),
    *("SOLVER.IMS_PER_BATCH", "SOLVER.MAX_ITER", "SOLVER.CHECKPOINT_PERIOD", "SOLVER.CHECKPOINTS_KEPT"),
)
NOT_NEGATIVE = (
    "SEED",
    "DATASETS.TRAIN_IMAGES",
    "DATASETS.TEST_IMAGES",
    "DATASETS.PROPOSALS_DRAWN",
    "SOLVER.BASE_LR",
    "MODEL.ROI_BOX_HEAD.RANK",
)
# Detectron2 keys that people set out of habit, and ours that do the job
INSTEAD = {
    "INPUT.MIN_SIZE_TRAIN": "INPUT.SIDES_TRAIN",
    "INPUT.MAX_SIZE_TRAIN": "INPUT.SIDES_TRAIN",
    "INPUT.MIN_SIZE_TEST": "INPUT.SIDES_TEST",
    "INPUT.MAX_SIZE_TEST": "INPUT.SIDES_TEST",
    "TEST.AUG.ENABLED": "INPUT.SIDES_TEST and TEST.AUG.FLIP",
    "TEST.AUG.MIN_SIZES": "INPUT.SIDES_TEST",
    "SOLVER.AMP.ENABLED": "MODEL.PRECISION",
    "MODEL.ROI_HEADS.NUM_CLASSES": "DATASETS.TRAIN, which gives the classes",
}


# Nothing reads Detectron2's other keys in these sections. For MODEL's, see unused.py.
OURS_ONLY = ("DATALOADER.", "DATASETS.", "INPUT.", "SOLVER.", "TEST.")


def check_values(cfg: CfgNode) -> None:
    def get(key: str) -> Any:
        return reduce(getattr, key.split("."), cfg)

    registries = {"MODEL.BACKBONE.NAME": BACKBONE_REGISTRY, "MODEL.META_ARCHITECTURE": META_ARCH_REGISTRY}
    registered = {  # Detectron2's own need true boxes or lack what the detector asks of a backbone
        key: tuple(name for name, part in registry if not part.__module__.startswith("detectron2."))
        for key, registry in registries.items()
    }
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", cfg.MODEL.DEVICE):
        raise InputError(f"MODEL.DEVICE is {cfg.MODEL.DEVICE!r}, and must be auto, cpu, cuda, cuda:N or mps")
    if not re.fullmatch(r"[\w.-]*", name := cfg.MODEL.BACKBONE.TIMM_NAME):  # timm takes hubs and folders too
        raise InputError(f"MODEL.BACKBONE.TIMM_NAME is {name!r}, and must be a name such as resnet50.a1_in1k")
    for key, choices in (CHOICES | registered).items():
        if get(key) not in choices:
            raise InputError(f"{key} is {get(key)!r}, and must be one of {', '.join(choices)}")
    for key in POSITIVE + NOT_NEGATIVE:
        least, value = int(key in POSITIVE), get(key)
        if min(value if isinstance(value, tuple) else [value], default=-1) < least:
            raise InputError(f"{key} is {value}, and must be {least} or more")
    for key in (f"DATASETS.PRECOMPUTED_PROPOSAL_TOPK_{use}" for use in ("TRAIN", "TEST")):
        if not 1 <= get(key) <= MAX_PROPOSALS:
            raise InputError(f"{key} is {get(key)}, and must be from 1 to {MAX_PROPOSALS:,}")
