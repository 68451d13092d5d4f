"""Fused twins of the definitions in the folder above: `*_numba` for the CPU, `*_triton` for CUDA."""
