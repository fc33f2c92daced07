"""`python -m onnx2triton`."""

from .cli.app import main

if __name__ == "__main__":
    main()
