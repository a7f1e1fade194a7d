# One direction (Table I).
_BASE_: ../voc07.yaml
WSOD:
  CPE: {DIRECTIONS: [R2L]}
OUTPUT_DIR: output/direction_r2l
