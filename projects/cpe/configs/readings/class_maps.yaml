# Ours, not the paper's: the encoders read each class's activation map.
_BASE_: ../voc07.yaml
WSOD:
  CPE: {READS: class_maps}
OUTPUT_DIR: output/class_maps
