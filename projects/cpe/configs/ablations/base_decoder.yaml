# Decoders without attention (Table II).
_BASE_: ../voc07.yaml
WSOD:
  CPE: {ATTENTION: false}
OUTPUT_DIR: output/base_decoder
