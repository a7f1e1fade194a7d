# WSDDN: the two streams alone.
_BASE_: oicr.yaml
WSOD:
  MIL: {STAGES: 0}
OUTPUT_DIR: output/wsddn
