# Two directions (Table I).
_BASE_: ../voc07.yaml
WSOD:
  CPE: {DIRECTIONS: [R2L, L2R]}
OUTPUT_DIR: output/direction_horizontal
