# Neither attention nor decoders (Table II).
_BASE_: ../voc07.yaml
WSOD:
  CPE: {ATTENTION: false, DECODER: none}
OUTPUT_DIR: output/base
