# One direction (Table I).
_BASE_: ../voc07.yaml
WSOD:
  CPE: {DIRECTIONS: [B2T]}
OUTPUT_DIR: output/direction_b2t
