"""Seeing what the service does: metrics and logs."""
