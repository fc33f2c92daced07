"""Recording launches for a bucket of dims, and giving them memory. It is the same on every device."""
