#!/usr/bin/env bash
# In under 10 minutes on one large GPU: the CUDA tests, the throughput tables, and as much of the
# paper's Table 1 as fits. Needs only `trainers`, `spaces` and their libraries.
# Usage: benchmarks/gpu.sh [DATASET]. Results go to $OUT (default: results/) as they come.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-$([ -x .venv/bin/python ] && echo .venv/bin/python || echo python3)}
out=${OUT:-results}
budget=570
export PYTHONUNBUFFERED=1

"$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch sees no GPU.")' || exit
mkdir -p "$out"
status=0
step() { # FILE, then Python's arguments. Only Table 1 may run out of time.
  ((SECONDS < budget)) || return
  timeout $((budget - SECONDS)) "$python" "${@:2}" 2>&1 | tee "$out/$1"
  code=${PIPESTATUS[0]}
  ((code == 0)) || [[ $code == 124 && $1 == table1.txt ]] || status=1
}
step cuda-tests.txt -m pytest --noconftest tests/trainers/test_cuda.py
step throughput-eager.txt -m benchmarks.throughput --cases joint
export SEARCH_CUDA_GRAPHS=1
step throughput-graphs.txt -m benchmarks.throughput
step slots.txt -m benchmarks.slots
step table1.txt -m benchmarks.table1 "${1:-cifar100}"
exit $status
