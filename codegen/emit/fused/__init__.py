"""Writes `fused.py`, the generated kernels and hooks, which run on the device."""
