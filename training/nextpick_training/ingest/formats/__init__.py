"""Reads the files that hold a table in a container: gzip, zip, workbooks and XML feeds."""
