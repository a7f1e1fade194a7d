# The S-Decoder in place of the T-Decoder (Figure 7).
_BASE_: ../voc07.yaml
WSOD:
  CPE: {DECODER: sigmoid}
OUTPUT_DIR: output/s_decoder
