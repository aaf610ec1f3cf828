"""Measuring served lists: logging them, attributing events to them, and experiments."""
