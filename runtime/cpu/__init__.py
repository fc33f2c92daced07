"""Running in Triton's interpreter."""
