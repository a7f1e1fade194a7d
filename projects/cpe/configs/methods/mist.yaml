# MIST: many seeds a tag, and box regression in every stage.
_BASE_: oicr.yaml
WSOD:
  MINER: MIST
  MIL: {REGRESS_STAGES: true}
OUTPUT_DIR: output/mist
