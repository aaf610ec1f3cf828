"""The HTTP routes. Lists are made on the event loop; what waits for a write runs in a thread."""

from nextpick_service.routes import lists, models, probes, records

ROUTERS = (lists.router, records.router, models.router, probes.router)
