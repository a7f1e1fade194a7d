"""Our config keys, and our values for Detectron2's. docs/configuration.md describes each."""

from detectron2.config import CfgNode
from detectron2.config import get_cfg as detectron2_cfg

import cpe_core.methods  # noqa: F401 (registers the built-in parts)
from cpe_core.options import defaults
from cpe_core.parts import PARTS

from ..modeling import fast_rcnn  # noqa: F401 (registers its head)

RUN_FORMAT = 2  # see migrations.py

# Every key that this project reads. A run's config.yaml spells them all out, so it outlives new defaults.
KEYS = {
    "RUN_FORMAT": RUN_FORMAT,
    "IMPORTS": (),
    "OUTPUT_DIR": "output/run",
    "SEED": 0,
    "VIS_PERIOD": 500,
    "LOG_PERIOD": 20,
    "DATASETS": {
        "TRAIN": (),
        "TEST": (),
        "TRAIN_IMAGES": 0,
        "TEST_IMAGES": 0,
        "CLASSES": (),
        "CATEGORY_IDS": (),
        "PROPOSAL_FILES_TRAIN": (),
        "PROPOSAL_FILES_TEST": (),
        "PRECOMPUTED_PROPOSAL_TOPK_TRAIN": 2000,
        "PRECOMPUTED_PROPOSAL_TOPK_TEST": 2000,
        "PROPOSALS_DRAWN": 0,
    },
    "DATALOADER": {"NUM_WORKERS": 4, "CACHE_MAPS": True},
    "INPUT": {
        "SIDES_TRAIN": (480, 576, 688, 864, 1200),
        "SIDES_TEST": (480, 576, 688, 864, 1200),
        "RANDOM_FLIP": "horizontal",
        "STRETCH_16_BIT": True,
    },
    "MODEL": {
        "META_ARCHITECTURE": "WeakDetector",
        "DEVICE": "auto",
        "PRECISION": "auto",
        "WEIGHTS": "",
        "PIXEL_MEAN": [123.675, 116.28, 103.53],
        "PIXEL_STD": [58.395, 57.12, 57.375],
        "BACKBONE": {"NAME": "DilatedVGG", "TIMM_NAME": "vgg16.tv_in1k", "WEIGHTS": "hub", "FREEZE_AT": 2},
        "VGG": {"DEPTHS": (2, 2, 3, 3, 3), "WIDTHS": (64, 128, 256, 512, 512)},
        "ROI_BOX_HEAD": {
            "POOLER_TYPE": "auto",
            "POOLER_RESOLUTION": 7,
            "NUM_FC": 2,
            "FC_DIM": 4096,
            "RANK": 0,
        },
        "ROI_HEADS": {"SCORE_THRESH_TEST": 1e-5, "NMS_THRESH_TEST": 0.3},
    },
    "WSOD": {"HEAD": "MIL", "MINER": "OICR", "PLUGINS": (), "TEACHER": ""},
    "SOLVER": {
        "OPTIMIZER": "SGD",
        "IMS_PER_BATCH": 4,
        "BASE_LR": 2e-3,
        "MOMENTUM": 0.9,
        "NESTEROV": False,
        "WEIGHT_DECAY": 1.25e-4,
        "BIAS_LR_FACTOR": 2.0,
        "WEIGHT_DECAY_BIAS": 0.0,
        "LR_SCHEDULER_NAME": "WarmupMultiStepLR",
        "WARMUP_ITERS": 500,
        "WARMUP_FACTOR": 1 / 3,
        "STEPS": (25000,),
        "GAMMA": 0.1,
        "MAX_ITER": 35000,
        "EPOCHS": 0.0,
        "MIN_ITER": 1,
        "CHECKPOINT_PERIOD": 2500,
        "CHECKPOINTS_KEPT": 2,
    },
    "TEST": {"AUG": {"FLIP": True}, "DETECTIONS_PER_IMAGE": 100, "VOTE_IOU": 0.0, "EVAL_PERIOD": 0},
}


def _update(node: CfgNode, values: dict) -> None:
    for key, value in values.items():
        if isinstance(value, dict):
            _update(node.setdefault(key, CfgNode()), value)
        else:
            node[key] = value


def get_cfg() -> CfgNode:
    """The default config. Each registered part has a node WSOD.<NAME> that holds its options."""
    cfg = detectron2_cfg()
    _update(cfg, KEYS)
    for name, part in PARTS.items():
        cfg.WSOD[name.upper()] = CfgNode({key.upper(): value for key, value in defaults(part).items()})
    return cfg.clone()
