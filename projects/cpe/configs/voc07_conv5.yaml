# voc07_cpu.yaml with a conv5 that trains, so that CPE can shape the feature map.
# A run takes about 50 minutes on one core with bf16.
_BASE_: voc07_cpu.yaml
INPUT: {SIDES_TRAIN: [384], SIDES_TEST: [384]}  # the cache takes 1.7 MB an image in bf16, and twice that in fp32
MODEL:
  BACKBONE: {FREEZE_AT: 4, LR_FACTOR: 0.1}  # at the full rate, activations grow tenfold in 50 iterations
SOLVER:
  EPOCHS: 4.0
  AVERAGE: 0.25
  CHECKPOINT_PERIOD: 250  # for tests/benchmarks/contrast.py to follow; each takes 0.2 GB
  CHECKPOINTS_KEPT: 10
LOG_PERIOD: 50
OUTPUT_DIR: output/voc07_conv5
