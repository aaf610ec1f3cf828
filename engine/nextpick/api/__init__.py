"""The Python API: `Model` recommends in this process, and `Client` calls the HTTP service."""
