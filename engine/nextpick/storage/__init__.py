"""The store of live events, votes, edits and impressions: SQLite on one machine, or Redis."""
