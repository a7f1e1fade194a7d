_BASE_: voc07.yaml
IMPORTS: [consistency.py]
WSOD:
  HEAD: Consistency
  CONSISTENCY: {WEIGHT: 1.0}
OUTPUT_DIR: output/consistency
