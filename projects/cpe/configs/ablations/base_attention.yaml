# Attention without decoders (Table II).
_BASE_: ../voc07.yaml
WSOD:
  CPE: {DECODER: none}
OUTPUT_DIR: output/base_attention
