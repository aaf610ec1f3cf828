"""Understands an event table's columns: their names, placeholders, guests and order statuses."""
