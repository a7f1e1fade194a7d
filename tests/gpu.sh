#!/usr/bin/env bash
# All that needs a GPU, most urgent first: the CUDA tests, the benchmark, then a real VGG16 run.
#
#   tests/gpu.sh pack     copy Detectron2 and its small dependencies from .venv/ into carry/, for a GPU
#                         machine that has torch, timm and numba but no network
#   tests/gpu.sh [STEP]   tests, bench or train; by default all three. Results go to $OUT, or output/gpu/
#
# Without a network, set VGG16 to a local weights file, or to "" for random weights. The run needs VOC2007.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${1:-}" = pack ]; then
    mkdir -p carry
    for name in detectron2 fvcore iopath yacs omegaconf hydra antlr4 pycocotools termcolor portalocker tabulate; do
        cp -r .venv/lib/python3.*/site-packages/"$name" carry/
    done
    ln -sfn ../projects/cpe carry/cpe_wsod
    ln -sfn ../slurm carry/cpe_slurm
    exit
fi

python=python
if [ -x .venv/bin/python ]; then python=.venv/bin/python; else export PYTHONPATH="$PWD:$PWD/carry"; fi
out=${OUT:-output/gpu}
steps=${1:-tests bench train}
for step in $steps; do
    case $step in
    tests) $python -m pytest -k cuda tests/cpe_core/test_dense_detector.py tests/detectron2_ext/modeling ;;
    bench) $python -m tests.benchmarks.run --devices cuda --model-only --weights "${VGG16-hub}" --output "$out/bench.json" ;;
    train) $python projects/cpe/train_net.py --config-file voc07.yaml --resume MODEL.BACKBONE.WEIGHTS "${VGG16-hub}" \
        DATASETS.TRAIN voc_2007_train DATASETS.TEST "[voc_2007_val, voc_2007_train]" \
        SOLVER.STEPS 4000 SOLVER.MAX_ITER 5000 OUTPUT_DIR "$out/voc07_short" ;;
    *) echo "no step is named $step" >&2; exit 2 ;;
    esac
done
