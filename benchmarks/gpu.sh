#!/usr/bin/env bash
# The tests and the benchmarks on a CUDA machine. Arguments go to the benchmark runner:
#   benchmarks/gpu.sh --data ../shared/data --save
# STEPS names some of the steps, for a machine that is lent for minutes: STEPS="tests kernels"
set -euo pipefail
cd "$(dirname "$0")/.."

python -c 'import torch; print(torch.cuda.get_device_name())'
arguments=("$@")
bench() { python -m benchmarks "$@" "${arguments[@]}"; }

tests() { OMP_NUM_THREADS=2 python -m pytest --quiet; }

memcheck() {
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 \
        python -m pytest --quiet --numprocesses 0 -k triton
}

nccl() {
    local folder
    folder=$(mktemp -d)
    python -c 'import pathlib, sys; from tests.plants.plant_cases import write_folders
write_folders(pathlib.Path(sys.argv[1]))' "$folder/photos"
    torchrun --nproc-per-node gpu -m pcanet_torch train "$folder/photos" -o "$folder/plants"
    torchrun --nproc-per-node gpu -m hmlc train "$folder/photos" --labels folders --no-cache -o "$folder/tags"
    rm -r "$folder"
}

kernels() {
    bench pcanet --device cuda --only '^(features|filters), '
    bench svm --device cuda --only '^(fit|all of MNIST|[0-9,]+ generated images)'
    bench descriptors --device cuda --only '^(all 15|k-means)'
}

forests() {
    bench forest forest_synthetic --device cuda --only '^(fit|accurate|predict) '
    bench forest --device cpu --only '^accurate'
}

commands() { bench plants annotation --device cuda --only '^(pcanet|hmlc) '; }

for step in ${STEPS:-tests memcheck nccl kernels forests commands}; do
    "$step"
done
