# One direction (Table I).
_BASE_: ../voc07.yaml
WSOD:
  CPE: {DIRECTIONS: [L2R]}
OUTPUT_DIR: output/direction_l2r
