"""Model versions: immutable folders of plain data, and the registry that names the live one."""
