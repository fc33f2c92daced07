"""The back end: the files of a package, and writing them."""
