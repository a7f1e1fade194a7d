# Plain recurrent encoders.
_BASE_: ../voc07.yaml
WSOD:
  CPE: {CELL: rnn}
OUTPUT_DIR: output/rnn
