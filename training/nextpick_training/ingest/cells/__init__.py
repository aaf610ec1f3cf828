"""Parses the text of cells as numbers and times."""
