"""Putting candidates in order: reciprocal rank fusion, and then the learned ranker."""
