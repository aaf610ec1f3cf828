"""Reads the exports of well-known shops and trackers as they are.

`known.py` describes each export as data. `events.py` and `items.py` apply a description to a raw
table, which the rest of `ingest` then reads like any other.
"""
