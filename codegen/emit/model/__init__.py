"""Writes `model.py`: the checks, dims and launches, which run on the host."""
