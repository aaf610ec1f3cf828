"""The promotion gate, which compares a new version with the live one before it goes live."""
