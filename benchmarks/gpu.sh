#!/usr/bin/env bash
# Tests and measures this machine's GPU, and packs all that it printed into one file to send.
# Usage: benchmarks/gpu.sh [DATASET]. With a dataset, it then trains the paper's Table 1.
# Results go to $OUT (default: results/) as they come. It stops after $BUDGET seconds.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
out=$(realpath -m "${OUT:-$root/results}")
dataset=${1:-}
[[ -e $dataset ]] && dataset=$(realpath "$dataset")
cd "$root" || exit
export PYTHONUNBUFFERED=1
export TORCH_DISABLE_NATIVE_JIT=${TORCH_DISABLE_NATIVE_JIT:-1} # as `import search` does
unset SEARCH_CUDA_GRAPHS

imports=pytest,torchvision,sklearn,benchmarks.throughput,benchmarks.slots,benchmarks.table1
[[ $dataset && ! -e $dataset ]] && imports+=,pooch,tqdm # to download it
suits() {
  "$1" -c "import $imports"
}
if [[ ${PYTHON:-} ]]; then
  python=$PYTHON
  suits "$python" || exit
elif suits .venv/bin/python 2>/dev/null; then
  python=.venv/bin/python
elif suits python3 2>/dev/null; then
  python=python3
else
  python=.venv/bin/python
  make .venv/installed && "$python" -m pip install pytest || exit
fi

"$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch sees no GPU.")' || exit
if ! "$python" -c 'import torch; torch.ones(1, device="cuda").add(1).item()'; then
  echo "This PyTorch cannot use the GPU. A V100 or older needs its CUDA 12.6 build." >&2
  exit 1
fi
mkdir -p "$out" || exit
deadline=$((SECONDS + ${BUDGET:-1800}))
status=0
files=()
step() { # FILE, then Python's arguments. Only Table 1 may run out of time.
  local code=124
  files+=("$1")
  : >"$out/$1"
  if ((SECONDS < deadline)); then
    timeout --foreground $((deadline - SECONDS)) "$python" "${@:2}" 2>&1 | tee "$out/$1"
    code=${PIPESTATUS[0]}
  fi
  ((code == 124)) && echo "The time ran out. A larger BUDGET allows more." | tee -a "$out/$1"
  ((code == 0)) || [[ $code == 124 && $1 == table1.txt ]] || status=1
  return "$code"
}
tests=(-m pytest --noconftest tests/trainers/test_cuda.py)

step machine.txt -m torch.utils.collect_env
step cuda-tests.txt "${tests[@]}" -k 'not graphs'
step throughput-eager.txt -m benchmarks.throughput
if step graph-tests.txt "${tests[@]}" -k graphs; then
  export SEARCH_CUDA_GRAPHS=1
  step throughput-graphs.txt -m benchmarks.throughput
else
  echo "The tests of CUDA graphs did not pass, so the rest runs without them."
fi
step slots.txt -m benchmarks.slots
[[ $dataset ]] && step table1.txt -m benchmarks.table1 "$dataset"

tar -czf "$out/gpu-results.tar.gz" -C "$out" "${files[@]}" || exit
echo "The file to send is $out/gpu-results.tar.gz"
exit $status
