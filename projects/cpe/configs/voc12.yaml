# The paper on VOC12. The test split has no public boxes, so it gives the server's archive.
_BASE_: voc07.yaml
DATASETS:
  TRAIN: [voc_2012_trainval]
  TEST: [voc_2012_test, voc_2012_trainval]
SOLVER:
  STEPS: [40000]
  MAX_ITER: 70000
OUTPUT_DIR: output/voc12
