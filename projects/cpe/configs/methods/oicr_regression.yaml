# OICR with one more classifier, which the last stage teaches and which also moves the boxes.
_BASE_: oicr.yaml
WSOD:
  MIL: {REGRESSION_BRANCH: true}
OUTPUT_DIR: output/oicr_regression
