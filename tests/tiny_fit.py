"""Options that shrink `cpe fit` to two iterations on random weights. Nothing is imported here."""

TINY_FIT_OPTIONS = {
    "MODEL.BACKBONE.TIMM_NAME": "test_vit",
    "MODEL.BACKBONE.WEIGHTS": "",
    "INPUT.SIDES_TRAIN": 160,
    "INPUT.SIDES_TEST": 160,
    "MODEL.MASKS.WEIGHTS": "",
    "MODEL.MASKS.SIDE": 256,
    "MODEL.MASKS.POINTS": 4,
    "WSOD.DENSEDETECTOR.CANDIDATES": 20,
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.EPOCHS": 0.5,
    "SOLVER.MIN_ITER": 2,
}
TINY_FIT = [str(item) for pair in TINY_FIT_OPTIONS.items() for item in pair]  # for --set
