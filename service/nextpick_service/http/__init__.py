"""What routes share of HTTP: error answers, request bodies, keys, hosts and origins."""
