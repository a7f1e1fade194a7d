# OICR with CPE on a tiny network, without pretrained weights. `make demo` gives it its data.
# The encoders read the paper's channel mean. docs/results.md gives the reasons for the rest.
DATASETS:
  PRECOMPUTED_PROPOSAL_TOPK_TRAIN: 100
  PRECOMPUTED_PROPOSAL_TOPK_TEST: 100
DATALOADER: {NUM_WORKERS: 0, CACHE_MAPS: false}
INPUT: {SIDES_TRAIN: [160], SIDES_TEST: [160]}
MODEL:
  BACKBONE: {WEIGHTS: "", FREEZE_AT: 2}  # two layers of fixed random filters
  VGG: {DEPTHS: [1, 1], WIDTHS: [64, 64]}  # with fewer, some draws hardly respond to a body
  ROI_BOX_HEAD: {POOLER_RESOLUTION: 4, FC_DIM: 128}
  PIXEL_MEAN: [60, 60, 60]
  PRECISION: fp32
WSOD:
  PLUGINS: [CPE]
  # Random features do not favour whole objects, so the contrast must be large, and right from the start.
  CPE: {START_MONOTONE: true, ATTENTION: false, MERGE: sum, GAIN: 10.0}
  MIL: {STREAM_LR_FACTOR: 0.2}  # with faster streams, OICR alone may not even learn the tags
  OICR: {IGNORE_IOU: 0.0}
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 2
  BASE_LR: 0.002
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 20
  MAX_ITER: 300
TEST:
  AUG: {FLIP: false}
LOG_PERIOD: 50
VIS_PERIOD: 50
OUTPUT_DIR: output/demo/run
