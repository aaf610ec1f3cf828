"""The layers before a route: accepting connections, parsing HTTP, admission, the fast path."""
