# One direction (Table I).
_BASE_: ../voc07.yaml
WSOD:
  CPE: {DIRECTIONS: [T2B]}
OUTPUT_DIR: output/direction_t2b
