"""What `evaluate` prints and writes: its runs, their summary, a text table and an HTML page."""
