"""Tuning the fusion weights and fitting the ranker, both on validation cases."""
