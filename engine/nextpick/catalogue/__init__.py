"""The items that may be recommended now: the latest items file, with live edits on top."""
