# Ours, not the paper's: the encoders read each class's activation map.
_BASE_: ../voc07.yaml
WSOD:
  CPE: {READS: class_maps, SHARED_SCORES: true, START_MONOTONE: true}
OUTPUT_DIR: output/class_maps
