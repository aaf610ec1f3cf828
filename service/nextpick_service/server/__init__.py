"""What a request passes before its route: the socket, the protocol and the middleware."""
