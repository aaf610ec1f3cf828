"""Offline evaluation: the held-out test cases, the lists served for them, and their metrics."""
