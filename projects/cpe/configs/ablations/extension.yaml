# Strips of twice the reach.
_BASE_: ../voc07.yaml
WSOD:
  CPE: {T: 2.0}
OUTPUT_DIR: output/extension
