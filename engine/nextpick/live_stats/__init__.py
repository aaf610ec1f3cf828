"""What is happening now: a window of recent votes, which learns from every event."""
