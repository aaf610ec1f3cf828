"""HTTP concerns that all routes share: errors, bodies, permissions, keys, hosts and origins."""
