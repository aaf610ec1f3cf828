"""The commands that read event files."""
