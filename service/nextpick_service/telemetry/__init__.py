"""The service's logs and Prometheus metrics."""
