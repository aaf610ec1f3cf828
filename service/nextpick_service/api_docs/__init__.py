"""The /docs page and the OpenAPI document that it shows."""
