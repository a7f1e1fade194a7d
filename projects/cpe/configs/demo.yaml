# The paper's method on a tiny network, without pretrained weights. `make demo` gives it its data.
DATASETS:
  PRECOMPUTED_PROPOSAL_TOPK_TRAIN: 200
  PRECOMPUTED_PROPOSAL_TOPK_TEST: 200
DATALOADER: {NUM_WORKERS: 0}
INPUT:
  SIDES_TRAIN: [144, 160, 176]
  SIDES_TEST: [160]
MODEL:
  BACKBONE: {WEIGHTS: "", FREEZE_AT: 2}  # two layers of fixed random filters
  VGG: {DEPTHS: [1, 1], WIDTHS: [16, 32]}
  ROI_BOX_HEAD: {POOLER_RESOLUTION: 5, FC_DIM: 128}
  PIXEL_MEAN: [60, 60, 60]
  PRECISION: fp32
WSOD:
  PLUGINS: [CPE]
  # Random features have no liking for whole objects, so the contrast needs a loud voice.
  CPE: {ATTENTION: false, MERGE: sum, GAIN: 20.0}
  MIL: {STREAM_LR_FACTOR: 0.2}
  OICR: {IGNORE_IOU: 0.0}
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 2
  BASE_LR: 0.002
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 50
  MAX_ITER: 400
LOG_PERIOD: 50
VIS_PERIOD: 50
OUTPUT_DIR: output/demo/run
