"""Training examples from an event log: sequences, user-item pairs, graph walks and counts."""
