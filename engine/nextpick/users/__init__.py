"""What a user has done: merges and erasures, the join of snapshot and store, and its meaning."""
