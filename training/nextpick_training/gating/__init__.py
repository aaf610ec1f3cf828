"""The gate that keeps a bad version from going live, by comparing it with the live one."""
