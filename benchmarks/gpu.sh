#!/usr/bin/env bash
# The tests and the headline benchmarks on a CUDA machine. Arguments go to the benchmark runner:
#   benchmarks/gpu.sh --data ../shared/data --save
set -euo pipefail
cd "$(dirname "$0")/.."

python -c 'import torch; print(torch.cuda.get_device_name())'
OMP_NUM_THREADS=2 python -m pytest --quiet --numprocesses 8
python -m benchmarks pcanet svm forest descriptors --device cuda "$@"
