"""The HTTP routes. Lists are made on the event loop; what waits for a write runs in a thread."""

from nextpick_service.routes import lists, models, probes, records, results

ROUTERS = (lists.router, records.router, models.router, results.router, probes.router)
