# The paper on COCO 2014. It used MCG proposals: name them in DATASETS.PROPOSAL_FILES_TRAIN and _TEST.
_BASE_: voc07.yaml
DATASETS:
  TRAIN: [coco_2014_train]
  TEST: [coco_2014_minival, coco_2014_val]
WSOD:
  MIL: {IMAGE_LOSS_WEIGHT: 4.0}  # the loss is a mean over 80 classes instead of 20
SOLVER:
  STEPS: [320000]
  MAX_ITER: 480000
OUTPUT_DIR: output/coco
