"""How each recall path is fitted.

Each path in `nextpick.recall.paths` has a module of the same name here, which defines:

- `fit(context)`, which writes the files that serving reads to `context.folder`, and returns
  metadata for the manifest. It is called again to catch up: see `FitContext.is_new_event`.
- `TIME_SHARE`, the path's share of the time for fitting, relative to the other paths' shares.
"""
