"""Using nextpick from Python: in this process, or over HTTP."""
