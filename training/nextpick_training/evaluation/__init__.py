"""Holding events out, and scoring lists against them."""
