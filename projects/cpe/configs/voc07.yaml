# The paper on VOC07. Keys left out have the paper's values: see docs/config-keys.md.
DATASETS:
  TRAIN: [voc_2007_trainval]
  TEST: [voc_2007_test, voc_2007_trainval]  # the paper's mAP and its CorLoc
MODEL:
  BACKBONE: {NAME: DilatedVGG, TIMM_NAME: vgg16.tv_in1k, FREEZE_AT: 2}
INPUT:
  SIDES_TRAIN: [480, 576, 688, 864, 1200]
  SIDES_TEST: [480, 576, 688, 864, 1200]
WSOD:
  HEAD: MIL
  MINER: OICR
  PLUGINS: [CPE]
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.002  # the paper's 5e-4 is for the sum over four images, and ours for their mean
  STEPS: [25000]
  MAX_ITER: 35000
OUTPUT_DIR: output/voc07
