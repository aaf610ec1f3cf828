"""One training run, from its sources through its stages to a published version."""
