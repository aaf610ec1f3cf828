"""How each recall path is fitted.

A path's module has the path's name, a function `fit(job)` that returns facts for the manifest, and
`TIME_SHARE`, its claim on the time budget.
"""
