"""Every config key that this project reads, and all that is known about it. Importing it loads no torch.

A run's config.yaml spells them all out, so it outlives new defaults. The keys under WSOD.<COMPONENT> are not
here: they are the keyword-only arguments of each component, whose docstring explains them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..data.limits import MAX_PROPOSALS

RUN_FORMAT = 2  # see migrations.py
NO_LIMIT = 10**9  # as a SOLVER.MAX_ITER


class Idle(NamedTuple):
    """A key has no effect while the key `switch` has this `value`."""

    switch: str
    value: Any


@dataclass(frozen=True)
class Key:
    """One config key.

    Args:
        default: its value in the paper's VOC07 recipe without CPE. It also gives the key's type.
        help: what it means, for the reference.
        choices: the allowed values, if they are few.
        pattern: a regular expression that the value must match, and the same in words.
        minimum, maximum: the limits of the value, or of each of its items.
        resumable: it may change on a resume, since it leaves the iterations done so far alone, or since a
            fingerprint in the checkpoint stands for it.
        affects_result: False if runs that differ only here give the same scores on the same images.
        idle: when it has no effect. Setting it is then an error.
        is_path: a leading ~ stands for the home folder.
        replaces: Detectron2's keys that people set out of habit, and whose job this one does.
        in_plugin: `add_wsod_config` sets it, since it shapes the model under any trainer.
    """

    default: Any
    help: str
    choices: tuple[str, ...] = ()
    pattern: tuple[str, str] | None = None
    minimum: int | None = None
    maximum: int | None = None
    resumable: bool = False
    affects_result: bool = True
    idle: Idle | None = None
    is_path: bool = False
    replaces: tuple[str, ...] = ()
    in_plugin: bool = False


_BOOKKEEPING: dict[str, Any] = {"resumable": True, "affects_result": False}
_TOP_K: dict[str, Any] = {"minimum": 1, "maximum": MAX_PROPOSALS}
_SIDES = (480, 576, 688, 864, 1200)
_TIMM = Idle("MODEL.BACKBONE.NAME", "FrozenTimm")
_NO_BOX_HEAD = Idle("MODEL.ROI_BOX_HEAD.NUM_FC", 0)
_ADAMW = Idle("SOLVER.OPTIMIZER", "AdamW")
_COSINE = Idle("SOLVER.LR_SCHEDULER_NAME", "WarmupCosineLR")

KEYS: dict[str, Key] = {
    "RUN_FORMAT": Key(
        RUN_FORMAT, "The version of the run folder. Only a run's config has it", **_BOOKKEEPING
    ),
    "IMPORTS": Key(
        (), "Python files that register components or backbones, relative to the config", resumable=True
    ),
    "OUTPUT_DIR": Key("output/run", "The run folder", is_path=True, **_BOOKKEEPING),
    "SEED": Key(0, "Fixes the starting weights, the order of the images and their views", minimum=0),
    "VIS_PERIOD": Key(500, "Iterations between pictures of pseudo boxes; 0 is none", **_BOOKKEEPING),
    "LOG_PERIOD": Key(20, "Iterations between log lines", minimum=1, **_BOOKKEEPING),
    # Data
    "DATASETS.TRAIN": Key((), "The training sets, by name or path", resumable=True),
    "DATASETS.TEST": Key((), "The datasets to evaluate on, by name or path", **_BOOKKEEPING),
    "DATASETS.BOXES": Key(
        "", "A dataset with drawn boxes for some training images. This is `--boxes`", resumable=True
    ),
    "DATASETS.TRAIN_IMAGES": Key(
        0, "Use only the first so many images of each training set; 0 is all", minimum=0, resumable=True
    ),
    "DATASETS.TEST_IMAGES": Key(
        0, "Use only the first so many images of each test set; 0 is all", minimum=0, **_BOOKKEEPING
    ),
    "DATASETS.CLASSES": Key(
        (), "The class names. Filled in from the training data", replaces=("MODEL.ROI_HEADS.NUM_CLASSES",)
    ),
    "DATASETS.CATEGORY_IDS": Key((), "Each class's id in saved results. Filled in from the training data"),
    "DATASETS.PROPOSAL_FILES_TRAIN": Key(
        (), "One proposal file for each training set; none means the built-in search", resumable=True
    ),
    "DATASETS.PROPOSAL_FILES_TEST": Key(
        (), "One proposal file for each test set; none means the built-in search", resumable=True
    ),
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN": Key(2000, "Proposals per image in training", **_TOP_K),
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST": Key(
        2000, "Proposals per image at test time", resumable=True, **_TOP_K
    ),
    "DATASETS.PROPOSALS_DRAWN": Key(
        0, "If set, each training iteration takes so many of an image's proposals at random", minimum=0
    ),
    "DATALOADER.NUM_WORKERS": Key(4, "Threads that load images, in each process", **_BOOKKEEPING),
    "DATALOADER.CACHE_MAPS": Key(True, "Keep the feature maps of frozen layers on disk", **_BOOKKEEPING),
    "INPUT.SIDES_TRAIN": Key(
        _SIDES,
        "Longest sides, in pixels. A training image is resized to one of them at random",
        minimum=1,
        replaces=("INPUT.MIN_SIZE_TRAIN", "INPUT.MAX_SIZE_TRAIN"),
    ),
    "INPUT.SIDES_TEST": Key(
        _SIDES,
        "Longest sides, in pixels. A test image is seen at all of them",
        minimum=1,
        resumable=True,
        replaces=("INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST", "TEST.AUG.ENABLED", "TEST.AUG.MIN_SIZES"),
    ),
    "INPUT.ZOOM": Key(
        1,
        "Multiplies all these sides, and MODEL.MASKS.SIDE. MODEL.MASKS.AUTO_ZOOM may raise it from 1",
        minimum=1,
    ),
    "INPUT.RANDOM_FLIP": Key("horizontal", "Flip half the training images", ("horizontal", "none")),
    "INPUT.STRETCH_16_BIT": Key(
        True, "Stretch the range of 16-bit images to 8 bits. False, as in run format 1, takes their high byte"
    ),
    # The model
    "MODEL.META_ARCHITECTURE": Key("WeakDetector", "The detector's registered name", in_plugin=True),
    "MODEL.DEVICE": Key(
        "auto",
        "Where to compute. auto takes a CUDA GPU if there is one",
        pattern=(r"auto|cpu|mps|cuda(:\d+)?", "auto, cpu, cuda, cuda:N or mps"),
        **_BOOKKEEPING,
    ),
    "MODEL.PRECISION": Key(
        "auto",
        "Of the backbone and the box head; auto is bf16 where the hardware has it. The rest is always fp32",
        ("auto", "bf16", "fp32"),
        resumable=True,
        replaces=("SOLVER.AMP.ENABLED",),
        in_plugin=True,
    ),
    "MODEL.WEIGHTS": Key(
        "", "A trained checkpoint to evaluate or to start from", resumable=True, is_path=True
    ),
    "MODEL.PIXEL_MEAN": Key([123.675, 116.28, 103.53], "The input's mean, as RGB from 0 to 255", idle=_TIMM),
    "MODEL.PIXEL_STD": Key([58.395, 57.12, 57.375], "The input's standard deviation, likewise", idle=_TIMM),
    "MODEL.BACKBONE.NAME": Key(
        "DilatedVGG",
        "DilatedVGG, FrozenTimm, TrainableTimm, a registered MapBackbone, or any in Detectron2's registry "
        "that gives one feature map",
    ),
    "MODEL.BACKBONE.TIMM_NAME": Key(
        "vgg16.tv_in1k",
        "The pretrained model on huggingface.co/timm. FrozenTimm and TrainableTimm also build this model",
        pattern=(r"[\w.-]*", "a name such as resnet50.a1_in1k"),  # timm would take hubs and folders too
        in_plugin=True,
    ),
    "MODEL.BACKBONE.WEIGHTS": Key(
        "hub",
        "hub, a local file in timm's or torchvision's layout, or \"\" for random weights",
        resumable=True,
        is_path=True,
        in_plugin=True,
    ),
    "MODEL.BACKBONE.FREEZE_AT": Key(
        2, "The backbone's blocks, from the first, that do not train", idle=_TIMM
    ),
    "MODEL.BACKBONE.LR_FACTOR": Key(
        1.0, "Its learning rate, as a multiple of SOLVER.BASE_LR", minimum=0, idle=_TIMM
    ),
    "MODEL.BACKBONE.OUTPUT_STRIDE": Key(
        0, "If set, TrainableTimm dilates a CNN's last stages to keep this stride", minimum=0, in_plugin=True
    ),
    "MODEL.MASKS.WEIGHTS": Key(
        "hub",
        'SAM 2.1-tiny: hub, a local copy of its model.safetensors, or "" for random weights',
        resumable=True,
        is_path=True,
    ),
    "MODEL.MASKS.SIDE": Key(
        512, "SAM sees each image as a square of this side, a multiple of 256", minimum=256
    ),
    "MODEL.MASKS.POINTS": Key(40, "Points in each image at which SAM is asked for masks", minimum=1),
    "MODEL.MASKS.IMAGES": Key(
        1500, "The most images that get masks. The detector trains on these alone", minimum=1
    ),
    "MODEL.MASKS.AUTO_ZOOM": Key(
        True, "Start again with INPUT.ZOOM 2 if the pseudo boxes are tiny and the photos have the pixels"
    ),
    "MODEL.MASKS.RECURRENCE": Key(True, "Favour masks whose looks recur only in the images of their class"),
    "MODEL.MASKS.ROUNDS": Key(
        2, "Rounds of favouring masks that resemble their class's best ones", minimum=0
    ),
    "MODEL.VGG.DEPTHS": Key((2, 2, 3, 3, 3), "The layers of each VGG block", in_plugin=True),
    "MODEL.VGG.WIDTHS": Key((64, 128, 256, 512, 512), "The channels of each VGG block", in_plugin=True),
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": Key(
        "auto",
        "auto is Detectron2's ROIPool on a GPU, and an equal, faster kernel on a CPU",
        ("auto", "ROIPool", "ROIAlign", "ROIAlignV2"),
        idle=_NO_BOX_HEAD,
        in_plugin=True,
    ),
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": Key(
        7, "The side of a pooled box", idle=_NO_BOX_HEAD, in_plugin=True
    ),
    "MODEL.ROI_BOX_HEAD.NUM_FC": Key(2, "The box head's layers; 0 is no box head", in_plugin=True),
    "MODEL.ROI_BOX_HEAD.FC_DIM": Key(4096, "The width of the box head's layers", in_plugin=True),
    "MODEL.ROI_BOX_HEAD.RANK": Key(
        0,
        "If set, fc6 reads a fixed projection to so many dimensions, and pretrained layers shrink to FC_DIM",
        minimum=0,
        idle=_NO_BOX_HEAD,
        in_plugin=True,
    ),
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": Key(
        1e-5, "Detections must score above this", resumable=True, in_plugin=True
    ),
    "MODEL.ROI_HEADS.NMS_THRESH_TEST": Key(
        0.3, "The IoU of the NMS within each class", resumable=True, in_plugin=True
    ),
    # The method
    "WSOD.HEAD": Key("MIL", "The registered Head", in_plugin=True),
    "WSOD.MINER": Key("OICR", "The registered Miner, which picks pseudo boxes", in_plugin=True),
    "WSOD.PLUGINS": Key((), "Registered ScorePlugins, such as CPE", in_plugin=True),
    "WSOD.TEACHER": Key(
        "", "The trained run whose detections supervise retraining", resumable=True, is_path=True
    ),
    # Training
    "SOLVER.OPTIMIZER": Key("SGD", "The optimizer", ("SGD", "AdamW")),
    "SOLVER.IMS_PER_BATCH": Key(4, "Images in an iteration, over all processes", minimum=1),
    "SOLVER.BASE_LR": Key(2e-3, "The learning rate, for the mean loss over the batch", minimum=0),
    "SOLVER.MOMENTUM": Key(0.9, "SGD's momentum", idle=_ADAMW),
    "SOLVER.NESTEROV": Key(False, "Use Nesterov's momentum", idle=_ADAMW),
    "SOLVER.WEIGHT_DECAY": Key(1.25e-4, "The weight decay of all but biases"),
    "SOLVER.BIAS_LR_FACTOR": Key(2.0, "Multiplies the learning rate of biases"),
    "SOLVER.WEIGHT_DECAY_BIAS": Key(0.0, "The weight decay of biases"),
    "SOLVER.LR_SCHEDULER_NAME": Key(
        "WarmupMultiStepLR", "The learning rate schedule", ("WarmupMultiStepLR", "WarmupCosineLR")
    ),
    "SOLVER.WARMUP_ITERS": Key(500, "Iterations of linear warm-up"),
    "SOLVER.WARMUP_FACTOR": Key(
        1 / 3,
        "The fraction of the learning rate at which warm-up starts",
        idle=Idle("SOLVER.WARMUP_ITERS", 0),
    ),
    "SOLVER.STEPS": Key((25000,), "The iterations at which the learning rate drops", idle=_COSINE),
    "SOLVER.GAMMA": Key(0.1, "Multiplies the learning rate at each of SOLVER.STEPS", idle=_COSINE),
    "SOLVER.MAX_ITER": Key(
        35000, "The run's iterations or, with SOLVER.EPOCHS, their upper limit", minimum=1, resumable=True
    ),
    "SOLVER.EPOCHS": Key(0.0, "If set, the run's length in epochs", resumable=True),
    "SOLVER.MIN_ITER": Key(
        1,
        "With SOLVER.EPOCHS, the lower limit of the iterations",
        resumable=True,
        idle=Idle("SOLVER.EPOCHS", 0),
    ),
    "SOLVER.AVERAGE": Key(
        0.0,
        "If set, the final checkpoint holds the mean of the trainable weights over this last fraction of the "
        "iterations",
        minimum=0,
        maximum=1,
    ),
    "SOLVER.CHECKPOINT_PERIOD": Key(2500, "Iterations between checkpoints", minimum=1, **_BOOKKEEPING),
    "SOLVER.CHECKPOINTS_KEPT": Key(2, "How many checkpoints stay", minimum=1, **_BOOKKEEPING),
    # Testing
    "TEST.AUG.FLIP": Key(True, "Also see each test image flipped", resumable=True),
    "TEST.AUTO_SIDE": Key(
        False,
        "If the objects are large, also train at smaller sides, and test at the smallest that loses little",
        resumable=True,
    ),
    "TEST.DETECTIONS_PER_IMAGE": Key(
        100, "The most detections that an image keeps", minimum=1, resumable=True
    ),
    "TEST.VOTE_IOU": Key(
        0.0,
        "If set, a kept box moves to the mean of the boxes within this IoU, weighted by their squared scores",
        resumable=True,
        in_plugin=True,
    ),
    "TEST.EVAL_PERIOD": Key(0, "If set, also evaluate every so many iterations", **_BOOKKEEPING),
}
