"""The HTTP routes. Lists are computed on the event loop, and writes run in threads.

Each route declares who may call it, with `@requires` or `@public` from `http.permissions`.
"""

from nextpick_service.routes import audience, lists, models, probes, records, results

ROUTERS = (
    lists.router,
    audience.router,
    records.router,
    models.router,
    results.router,
    probes.router,
)
