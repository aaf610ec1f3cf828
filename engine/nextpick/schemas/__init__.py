"""The requests, responses and records that callers send and receive."""
