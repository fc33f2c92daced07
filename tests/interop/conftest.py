import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Otherwise JAX takes most of the GPU's memory.
