"""The HTTP routes. Lists are computed on the event loop, and writes run in threads."""

from nextpick_service.routes import lists, models, probes, records, results

ROUTERS = (lists.router, records.router, models.router, results.router, probes.router)
