#!/usr/bin/env bash
# The tests and the headline benchmarks on a CUDA machine. Arguments go to the benchmark runner:
#   benchmarks/gpu.sh --data ../shared/data --save
set -euo pipefail
cd "$(dirname "$0")/.."

python -c 'import torch; print(torch.cuda.get_device_name())'
OMP_NUM_THREADS=2 python -m pytest --quiet --numprocesses 8
bench() { python -m benchmarks --device cuda "$@"; }
bench pcanet --only 'features|filters, plant' "$@"
bench svm --only 'MNIST|9,576|generated counts' "$@"
bench forest forest_synthetic --only '^fit (cell|seq|Diatoms|Enron|Im|100 trees on 8)' "$@"
bench descriptors "$@"
