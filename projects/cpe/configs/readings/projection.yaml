# Ours, not the paper's: the encoders read a learned projection of the channels, which starts as their mean.
_BASE_: ../voc07.yaml
WSOD:
  CPE: {READS: projection, SHARED_SCORES: true, START_MONOTONE: true}
OUTPUT_DIR: output/projection
