"""Intercepting a browser's requests, for the tests of the console and of the script."""

import math


class Interception:
    """Gives the first requests for a URL pattern to a handler, and lets the later ones pass.

    Playwright's own `times` and `unroute` switch interception off, which can lose a request that is
    sent just then. `owner` is a page or a browser context.
    """

    def __init__(self, owner, pattern, handler, times=math.inf):
        self.routes = []
        """The requests that the handler has been given."""
        self._handler = handler
        self._times = times
        owner.route(pattern, self._handle)

    def end(self):
        self._times = 0

    def _handle(self, route):
        if len(self.routes) < self._times:
            self.routes.append(route)
            self._handler(route)
        else:
            route.continue_()
