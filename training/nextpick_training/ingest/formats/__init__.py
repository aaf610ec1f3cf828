"""Parses each file format: CSV, JSON, Parquet, workbooks, XML feeds, gzip and zip."""
