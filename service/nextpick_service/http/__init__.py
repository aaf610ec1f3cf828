"""HTTP concerns that all routes share: error responses, bodies, API keys, hosts and origins."""
