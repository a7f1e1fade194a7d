# The recipe of `cpe fit`. Class maps on a frozen DINOv2 choose among SAM's masks, whose boxes train a dense
# detector. SAM was trained on masks; fit_no_masks.yaml does without it.
DATALOADER: {NUM_WORKERS: 1}
INPUT: {SIDES_TRAIN: [616], SIDES_TEST: [616], RANDOM_FLIP: none}
MODEL:
  BACKBONE: {NAME: FrozenTimm, TIMM_NAME: vit_small_patch14_reg4_dinov2.lvd142m}
  ROI_BOX_HEAD: {NUM_FC: 0}
  ROI_HEADS: {SCORE_THRESH_TEST: 1.0e-9, NMS_THRESH_TEST: 0.5}
WSOD: {HEAD: DenseDetector}
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.003
  BIAS_LR_FACTOR: 1.0
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 30
  WARMUP_FACTOR: 0.0
  EPOCHS: 4.0
  MIN_ITER: 800
  MAX_ITER: 1000000000  # no limit: the epochs decide
  CHECKPOINT_PERIOD: 250
  CHECKPOINTS_KEPT: 1
TEST:
  AUG: {FLIP: false}
  AUTO_SIDE: true
OUTPUT_DIR: output/fit
