# Another share for the horizontal directions (Table III).
_BASE_: ../voc07.yaml
WSOD:
  CPE: {ALPHA: 0.6}
OUTPUT_DIR: output/alpha
