"""The Redis and Redis Cluster back end, which workers on several machines share."""
