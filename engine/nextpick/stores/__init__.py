"""Where live events are kept: SQLite on one machine, Redis for several."""
