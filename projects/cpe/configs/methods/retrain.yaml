# The paper's last stage: Fast R-CNN on the pseudo boxes of a trained run.
_BASE_: ../voc07.yaml
WSOD:
  HEAD: FastRCNN
  PLUGINS: []
  TEACHER: output/voc07
SOLVER:
  BASE_LR: 0.001
OUTPUT_DIR: output/retrain
