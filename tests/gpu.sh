#!/usr/bin/env bash
# Checks all that uses a GPU, in ten minutes, with no network and no dataset.
#
#   tests/gpu.sh [STEP...]   tests, demo, processes, fit, fit-boxes or bench; by default all of them
#   tests/gpu.sh --cpu       the same steps on the CPU with tiny models, to check this script
#   tests/gpu.sh pack [3.12] gather dependencies for that Python in carry/, and say what else is needed
#
# Results go to $OUT, or to output/gpu/. It runs $PYTHON, or else the Python of .venv/ or of the PATH.
set -euo pipefail
if [ -n "${OUT:-}" ]; then OUT=$(realpath -m "$OUT"); fi
cd "$(dirname "$0")/.."

python=${PYTHON:-$(command -v .venv/bin/python || command -v python3)}
if [ "${1:-}" = pack ]; then exec "$python" -m tests.gpu.carry "${@:2}"; fi
exec "$python" -m tests.gpu.run "$@"
