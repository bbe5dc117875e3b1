#!/usr/bin/env bash
# Run the CUDA tests, then time a few epochs. Needs only `trainers`, `spaces` and their libraries.
# Usage: benchmarks/gpu.sh [options of epochs.py]. Results also go to $OUT (default: results/).
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-$([ -x .venv/bin/python ] && echo .venv/bin/python || echo python3)}
out=${OUT:-results}
export PYTHONUNBUFFERED=1

"$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch sees no GPU.")'
mkdir -p "$out"
"$python" -m pytest --noconftest tests/trainers/test_cuda.py 2>&1 | tee "$out/cuda-tests.txt"
"$python" -m benchmarks.epochs --device cuda:0 "$@" | tee "$out/epochs.txt"
