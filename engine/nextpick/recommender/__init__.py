"""Answering one request: the user's history, the mask, candidates, and the page's rules."""
