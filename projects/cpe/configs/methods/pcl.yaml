# PCL: cluster centres as seeds, and a loss on each cluster.
_BASE_: oicr.yaml
WSOD:
  MINER: PCL
OUTPUT_DIR: output/pcl
