#!/usr/bin/env bash
# The tests and the headline benchmarks on a CUDA machine. Arguments go to the benchmark runner:
#   benchmarks/gpu.sh --data ../shared/data --save
set -euo pipefail
cd "$(dirname "$0")/.."

python -c 'import torch; print(torch.cuda.get_device_name())'
OMP_NUM_THREADS=2 python -m pytest --quiet --numprocesses 8
bench() { python -m benchmarks "$@"; }
bench pcanet --device cuda --only '^features, (plant setting|mnist preset|cifar10 preset)$|^filters, plant' "$@"
bench svm --device cuda --only 'all of MNIST|9,576|generated counts|50,000 × 128' "$@"
bench forest forest_synthetic --device cuda --only '^fit (cell|seq|Diatoms|Enron|Im|100 trees on 8)' "$@"
bench descriptors --device cuda --only '^all 15|400,000' "$@"
# Small jobs, on the card and on its host.
for device in cuda cpu; do
    bench descriptors forest_synthetic plants --device "$device" \
        --only ', 1 × 192×128$|^k-means, 5,000|^fit 100 trees on 500|^identify one image, 120' "$@"
done
