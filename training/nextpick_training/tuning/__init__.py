"""Choices made on validation: each path's options, then the fusion weights."""
