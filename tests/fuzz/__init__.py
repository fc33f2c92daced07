"""Random graphs, compiled and compared with onnxruntime. `python -m fuzz --help` in `tests/` says how to run them.

A seed draws its `settings`, and `themes` grows a `graph` from the `steps`. A selection of that graph becomes one of the
`cases` that the `judge` decides on. The `runner` hands seeds to each `worker`, and has `shrink` cut down what fails.
"""
