_BASE_: voc07.yaml
IMPORTS: [largest.py]
WSOD:
  MINER: Largest
  LARGEST: {SHARE: 0.7}
OUTPUT_DIR: output/largest
