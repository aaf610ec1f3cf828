"""Choosing the kind of connection that a Redis URL asks for."""

from nextpick.storage.health import CircuitBreaker
from nextpick.storage.redis.connection import RedisConnection, RedisServerConnection


def open_redis_connection(url: str, breaker: CircuitBreaker) -> RedisConnection:
    if url.partition("://")[0].endswith("+cluster"):
        from nextpick.storage.redis.cluster import RedisClusterConnection

        return RedisClusterConnection(url, breaker)
    return RedisServerConnection(url, breaker)
