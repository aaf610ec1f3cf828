"""Choosing the kind of connection that a Redis URL asks for."""

from nextpick.storage.health import CircuitBreaker
from nextpick.storage.redis.connection import RedisConnection, RedisServerConnection


def open_redis_connection(url: str, breaker: CircuitBreaker) -> RedisConnection:
    """Create a connection to one server or to a cluster. No socket is opened until it is used."""
    scheme = url.partition("://")[0]
    if scheme.endswith("+cluster"):
        from nextpick.storage.redis.cluster import RedisClusterConnection

        return RedisClusterConnection(url, breaker)
    return RedisServerConnection(url, breaker)
