"""Interpreting users' data: merges and erasures, duplicate events, event meanings, attributes."""
