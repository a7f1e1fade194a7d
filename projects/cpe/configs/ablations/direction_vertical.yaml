# Two directions (Table I).
_BASE_: ../voc07.yaml
WSOD:
  CPE: {DIRECTIONS: [B2T, T2B]}
OUTPUT_DIR: output/direction_vertical
