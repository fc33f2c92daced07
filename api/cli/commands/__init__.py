"""What the commands other than `compile` do. Each gives plain data, which `--json` prints as it is."""
