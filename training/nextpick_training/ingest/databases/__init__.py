"""Reads events, items and users from SQL queries. docs/databases.md states the rules for users.

`source` has the `TableSource`. It opens a `reader.DatabaseReader` for the URL (`url`), which is in
`postgres`, `mysql` or `sqlite`, and stages the reader's Arrow batches as a raw table (`loading`).
Those three modules and `batches` need the `database` extra, and are imported only when used.
"""
