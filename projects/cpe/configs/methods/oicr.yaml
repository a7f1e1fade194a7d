# OICR: three refinement stages, one seed a tag. `WSOD.PLUGINS CPE` makes it the paper's method.
_BASE_: ../voc07.yaml
WSOD:
  MINER: OICR
  PLUGINS: []
OUTPUT_DIR: output/oicr
