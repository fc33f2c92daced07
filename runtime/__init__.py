"""Runs a compiled model: checks its inputs, holds its memory, and launches its kernels. It knows no operator."""
