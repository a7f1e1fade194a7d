# Ours, not the paper's: the encoders read each class's activation map.
_BASE_: ../voc07.yaml
WSOD:
  CPE:
    READS: class_maps
    CLASSES_READ: 2
    CLASS_MAP_LR_FACTOR: 20.0
    SHARED_SCORES: true
    START_MONOTONE: true
    MERGE: sum
    GAIN: 8.0
    LR_FACTOR: 0.1  # encoders that learn faster lose some of the contrast that they start with
OUTPUT_DIR: output/class_maps
