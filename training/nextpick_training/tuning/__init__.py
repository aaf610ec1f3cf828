"""Choices made on validation: each path's options, the fusion weights, and the ranker."""
