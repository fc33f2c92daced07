"""Timings on a GPU. Run `python -m benchmarks --help`."""
