# GRU encoders.
_BASE_: ../voc07.yaml
WSOD:
  CPE: {CELL: gru}
OUTPUT_DIR: output/gru
