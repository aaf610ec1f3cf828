"""What a request passes before its route: limits, keys, shedding, and the short cut."""
