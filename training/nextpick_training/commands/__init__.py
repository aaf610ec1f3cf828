"""The commands that read training input: `inspect`, `train`, `evaluate` and `demo`."""
