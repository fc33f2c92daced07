"""Kernels for the operators that are neither pointwise, reductions nor products."""
