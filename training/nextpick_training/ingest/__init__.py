"""Reads events, items and users into a `Dataset`. docs/input.md states the rules for users.

`dataset.read_dataset` is the entry point. It works in four steps:

1. Each source (`table_source`, `sources`, `databases`) loads its rows into a temporary DuckDB
   database (`staging`) as a table of text cells (`raw_table`). For a file, `files` detects the
   format and `formats` parses it. `nested` flattens any objects and lists.
2. If a table is the export of a known shop or tracker, `exports` rewrites it as a plain one.
3. Each raw table is interpreted, by `events` or by `attributes`. They find what each column holds
   (`roles`, `attribute_columns`), parse its cells (`cells`) and set unusable rows aside
   (`validation`).
4. The results are joined into one `Dataset`, with a `report` of how the input was understood.
"""
