"""Reads events, items and users into a `Dataset`. docs/input.md states the rules for users.

`dataset.read_dataset` is the entry point. It works in three steps:

1. Each source (`table_source`, `sources`) loads its rows into a temporary DuckDB database
   (`staging`) as a table of text cells (`raw_table`). For a file, `files` detects the format, and
   `csv`, `structured` or `formats` parses it. `nested` flattens its objects and lists.
2. Each raw table is interpreted, by `events` or by `attributes`. They find the role of each column
   (`columns`), parse its cells (`times`, `numbers`, `type_inference`) and set unusable rows aside
   (`validation`).
3. The results are joined into one `Dataset`, with a `report` of how the input was understood.
"""
